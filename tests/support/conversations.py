"""The shop assistant, served with a model that follows a script."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import openai

from tests.support import shop_assistant
from tests.support.access import Issuer
from tests.support.seams import open_in
from tests.support.servers import serving
from tests.support.upstream import says, scripted_upstream

ASK = {"model": "agent:assistant", "messages": [{"role": "user", "content": "Two mugs, please."}]}
FOR_U1 = {"extra_body": {"subject": "u1"}}
ADD = says(calls=[("add_to_cart", {"sku": "MUG", "quantity": 2})])
ORDER = says(calls=[("place_order", {})])
CONFIRM = {"type": "function", "function": {"name": "confirm", "parameters": {"type": "object"}}}


@asynccontextmanager
async def shop_with(database_url, script, *, set_up=True):
    async with (
        scripted_upstream(script) as upstream,
        open_in(database_url, settings={"model_url": upstream.url, "model": "small"}) as runtime,
        serving(runtime) as url,
    ):
        keys, shop = await runtime.init(), await runtime.workspace("default")
        if set_up:
            await shop_assistant.set_up(shop)
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=keys.api_key) as official:
            yield SimpleNamespace(
                create=official.chat.completions.create,
                shop=shop,
                asked=upstream.requests,
                url=url,
                keys=keys,
                issuer=Issuer(runtime, keys),
            )


async def streamed(create, **request):
    chunks = [chunk async for chunk in await create(**request, stream=True)]
    text = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
    return text, chunks


def outcomes(runs):
    return [(run["name"], run["error_code"]) for run in runs]
