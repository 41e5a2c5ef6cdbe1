"""Calls that emit an event beside a record, a reader who follows them, and a webhook."""

import json
from dataclasses import dataclass

import trio
from msgspec import to_builtins

from greenroom import GreenroomError
from tests.support.checkouts import register
from tests.support.functions import every_page, relay
from tests.support.histories.checker import Violation

DELIVERY_SECONDS = 120  # Once all is calm: a lease, and the first few retries.


async def set_up_news(shop):
    await shop.datastores.create("news")
    await register(shop, "announce", relay(), writes=["news"])


@dataclass
class Announce:
    """To the checker, the events of `news` are one more list, and a sequence is its length."""

    id: int
    kind: str  # "real", "dry run" or "failing".

    def apply(self, read):
        if self.kind == "failing":
            return "executor_failed", {}
        return len(read("news")) + 1, {"news": [self.id]} if self.kind == "real" else {}

    async def send(self, door, key):
        emit = {"op": "emit", "datastore": "news", "type": "said", "data": {"id": self.id}}
        put = {"op": "put", "datastore": "news", "key": str(self.id), "data": {}}
        undeclared = [put | {"datastore": "elsewhere"}] * (self.kind == "failing")
        arguments = {"result": {}, "operations": [emit, put, *undeclared]}
        options = {"idempotency_key": key, "dry_run": self.kind == "dry run"}
        call = await door.call("function__announce", arguments, **options)
        return call.error_code or json.loads(call.text)["operations"][0]["value"]


class News:
    def __init__(self):
        self.received = []  # The events that the webhook's receiver has accepted.
        self._followed = []

    async def follow(self, workload, turns):
        for _ in range(turns):
            door = workload.random.choice(workload.doors)
            try:
                page = await door.events.list("news", after=len(self._followed), wait=0.3)
                self._followed += page.data
            except GreenroomError as error:
                if error.code not in ("unavailable", "overloaded"):
                    workload.violations.append(f"A reader of events was told: {error}")

    async def judge(self, shop):
        """Gives the list for the checker."""
        events = [event for page in await every_page(shop.events.list, "news") for event in page]
        if [event.sequence for event in events] != list(range(1, len(events) + 1)):
            raise Violation(f"The sequences have a gap: {events}")
        keys = [
            record.key for page in await every_page(shop.records.list, "news") for record in page
        ]
        if sorted(str(event.data["id"]) for event in events) != keys:
            raise Violation(f"The records {keys} were committed with the events {events}")
        if self._followed != events[: len(self._followed)]:
            raise Violation(f"A reader was given {self._followed} of {events}")
        with trio.move_on_after(DELIVERY_SECONDS):
            while (await shop.webhooks.deliveries("news", status="pending", limit=1)).data:
                await trio.sleep(0.5)
        stored = {event["id"]: event for event in to_builtins(events)}
        if lost := stored.keys() - {event["id"] for event in self.received}:
            raise Violation(f"{len(lost)} of {len(stored)} events were never delivered")
        if invented := [event for event in self.received if event != stored.get(event["id"])]:
            raise Violation(f"Delivered, and never committed: {invented}")
        return [[event.data["id"]] for event in events]
