"""A bug that strikes while the runtime is cancelled is logged, and never raised to its host."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from greenroom.actors.supervisor import Address, Supervisor


class Clumsy:
    async def serve(self, envelopes=None):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._crash_on_the_way_out)
            await trio.sleep_forever()

    async def _crash_on_the_way_out(self):
        try:
            await trio.sleep_forever()
        finally:
            raise RuntimeError("a bug")


@pytest.mark.parametrize("is_actor", [True, False])
async def test_it_is_logged(is_actor, caplog):
    async with trio.open_nursery() as nursery:
        supervisor = Supervisor(nursery, capacity=1)
        if is_actor:
            supervisor.post(Address("clumsy", "w", "a"), Clumsy, "a message")
        else:
            supervisor.start_task("clumsy", Clumsy().serve)
        await wait_all_tasks_blocked()
        nursery.cancel_scope.cancel()
    assert "crashed" in caplog.text
