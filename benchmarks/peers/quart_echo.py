"""The least that a Quart-Trio route on Hypercorn can do with a JSON request."""

from quart import request
from quart_trio import QuartTrio

app = QuartTrio(__name__)


@app.post("/echo")
async def echo():
    return await request.get_json()
