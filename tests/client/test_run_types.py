"""A type checker knows what `run`, `start` and `watch` give, on each kind of client."""

from tests.support.typing_checks import assert_well_typed

PROGRAM = """
from typing import assert_type

import greenroom
from greenroom.app import App, Flow, ReadTx

app = App()

@app.query()
def skus(tx: ReadTx) -> list[str]:
    return []

@app.workflow()
def count(flow: Flow) -> int:
    return 0

def blocking(shop: greenroom.Client) -> None:
    assert_type(shop.run(skus.bind()), list[str])
    assert_type(shop.for_person("ann").run(skus.bind(), idempotency_key="k"), list[str])
    shop.run(skus)  # type: ignore[arg-type]
    assert_type(shop.for_person("ann").start(count.bind()).result(timeout=60), int)
    shop.start(skus.bind())  # type: ignore[arg-type]
    assert_type(next(shop.watch(skus.bind())), list[str])
    shop.watch(count.bind())  # type: ignore[arg-type]

async def awaiting(shop: greenroom.AsyncClient, handle: greenroom.Handle) -> None:
    assert_type(await shop.run(skus.bind()), list[str])
    assert_type(await shop.for_person("ann").run(skus.bind()), list[str])
    assert_type(await handle.run(skus.bind()), list[str])
    assert_type(await (await shop.start(count.bind())).result(), int)
    assert_type(await (await handle.start(count.bind())).result(), int)
    assert_type(await anext(shop.watch(skus.bind())), list[str])
    assert_type(await anext(handle.watch(skus.bind())), list[str])
"""


def test_run_has_the_type_of_the_functions_result(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    assert_well_typed(tmp_path, program)
