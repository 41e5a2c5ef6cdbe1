"""An app's top level belongs to no call, so it has no clock and no randomness."""

import pytest

from greenroom import GreenroomError
from greenroom.testing import open_scratch
from tests.support.apps import FIRST_LINE, app_source, deploy_app

IMPORTS_LATE = """
@app.query(internal=True)
def year(tx: ReadTx) -> bool:
    import calendars
    return calendars.YEAR == tx.now.year
"""


async def test_the_advice_is_what_an_app_can_follow():
    async with open_scratch() as scratch:
        shop = scratch.admin
        for lacking, code in ("clock", "date.today()"), ("randomness", "import os; os.urandom(1)"):
            with pytest.raises(GreenroomError) as refused:
                await deploy_app(shop, code)
            text = str(refused.value)
            assert f"line {FIRST_LINE}: The top level has no {lacking}" in text
            assert "import it inside the function" in text
            assert "wasi" not in text and "context" not in text

        library = {"calendars.py": "import datetime\nYEAR = datetime.date.today().year\n"}
        await shop.deployments.apply(app=app_source(IMPORTS_LATE, **library))
        assert (await shop.call("function__year")).result == {"value": True}
