"""Transactions that query: each night of a room is a list, which should never get a second entry.

A booking shares no key with the one that it overlaps, so only its query keeps them apart.
"""

import json
from dataclasses import dataclass

from greenroom.runtime.queries.entries import Index, entries_of
from tests.support.databases import sql
from tests.support.histories.checker import Violation
from tests.support.histories.transactions import call_result
from tests.support.queries import booking, query, register_booking, register_puppet, store

NIGHTS = 6
IDS_PER_ROOM = 12
INDEXES = [{"fields": ["room", "until"]}, {"fields": ["room"]}, {"fields": ["from"]}]


async def set_up_bookings(shop, first_id):
    await shop.datastores.create("bookings", indexes=INDEXES[:1])
    await register_booking(shop)
    await register_puppet(shop, "survey", query("bookings", **Survey.query("arguments.room")))
    # Some bookings replace a record, and so move its index entries.
    waiting = {f"b-{id}": {"room": -1} for id in range(first_id, first_id + 24, 3)}
    await store(shop, "bookings", waiting)


def nights(room, first=0, until=NIGHTS):
    return [f"night/{room}/{night}" for night in range(first, until)]


@dataclass
class Book:
    id: int
    first: int
    until: int

    def apply(self, read):
        wanted = nights(self.id // IDS_PER_ROOM, self.first, self.until)
        is_free = not any(map(read, wanted))
        return is_free, {night: [self.id] for night in wanted if is_free}

    async def send(self, door, key):
        arguments = booking(f"b-{self.id}", self.id // IDS_PER_ROOM, self.first, self.until)
        return (await call_result(door, "book", arguments, idempotency_key=key))["result"]["wrote"]


@dataclass
class Survey:
    """A room's last two bookings, by a function that only reads or by the route."""

    id: int
    is_call: bool

    @staticmethod
    def query(room):
        return {"where": {"room": {"eq": room}}, "order": "-until", "limit": 2}

    def apply(self, read):
        latest = reversed(nights(self.id // IDS_PER_ROOM))
        return [*dict.fromkeys(f"b-{id}" for night in latest for (id,) in read(night))][:2], {}

    async def send(self, door, key):
        room = self.id // IDS_PER_ROOM
        if self.is_call:
            answer = await call_result(door, "survey", {"room": room}, idempotency_key=key)
            return [each["key"] for each in answer["result"]["reads"]["found"]["records"]]
        return [
            each.key for each in (await door.records.query("bookings", **self.query(room))).data
        ]


def booked_nights(records, last_id):
    final = {night: [] for room in range(last_id // IDS_PER_ROOM + 1) for night in nights(room)}
    for record in records:
        for night in nights(*(record.data.get(name, 0) for name in ("room", "from", "until"))):
            final[night].append([int(record.key[2:])])
    return final


def check_indexes(url):
    """No index has an entry that its records do not call for, and a ready one has all."""
    indexes = sql(url, "SELECT datastore, number, state, declared FROM indexes")
    for datastore, number, state, declared in indexes:
        there = f"WHERE datastore = '{datastore}'"
        records = sql(url, f"SELECT key, data FROM records {there}")
        index = Index.of(number, json.loads(declared))
        due = {entry for key, data in records for entry in entries_of([index], key, data)}
        held = set(
            sql(url, f"SELECT number, entry FROM index_entries {there} AND number = {number}")
        )
        if wrong := {"ready": held ^ due, "building": held - due}.get(state):
            raise Violation(f"The index {declared} is wrong about {sorted(wrong)}")
