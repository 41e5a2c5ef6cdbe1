"""What large work costs its neighbours, today and in the release.

make neighbours                           everything, on 1,000,000 rows
make neighbours ONLY="deletion listing"   some of it

Two servers share a database. One is given the work. Meanwhile each has a client who reads and
writes one record of another datastore in the same workspace, and notes the longest wait.
"""

import argparse
import json
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx
import trio
from release import TODAY, released
from rig import Cluster, fresh_database, run_command, server_process, sql

from greenroom.runtime.ids import DAY_MS, earliest_id, now_ms

PATIENCE_SECONDS = 600


@dataclass
class Scene:
    database: str
    rows: int
    keys: dict
    admin: httpx.AsyncClient
    refusals: int = 0  # Of the work itself.

    async def sql(self, statement):
        return await trio.to_thread.run_sync(sql, self.database, statement)

    async def insert(self, table, values):
        """`values` may use `n`, which counts the rows, and always has as many digits."""
        first = 10 * self.rows + 10**7
        await self.sql(
            f"WITH RECURSIVE up(n) AS (SELECT {first} UNION ALL "
            f"SELECT n + 1 FROM up WHERE n < {first + self.rows - 1}) "
            f"INSERT INTO {table} SELECT '{self.keys['workspace_id']}', {values} FROM up"
        )
        if self.database.startswith("postgres"):
            await self.sql(f"VACUUM ANALYZE {table}")
        return first + self.rows - 1

    async def fill_datastore(self, owner=""):
        """Gives the last key."""
        await answer(self.admin.post("/datastores", json={"name": "big"}))
        data = json.dumps({"lines": [{"sku": "MUG", "quantity": 1, "price_cents": 850}]})
        values = f"'big', '{owner}', 'k' || n, 'dsr_' || n, 1, 0, 0, '{data}'"
        return f"k{await self.insert('records', values)}"

    async def fill_usage(self, at):
        start = earliest_id("use", at)
        await self.insert("usage", f"'{start}' || n, 'tool_invocation', 'f' || n % 20, NULL, {at}")

    async def until_empty(self, table, where):
        with trio.fail_after(PATIENCE_SECONDS):
            ours = f"workspace_id = '{self.keys['workspace_id']}'"
            while await self.sql(f"SELECT 1 FROM {table} WHERE {ours} AND {where} LIMIT 1"):  # noqa: ASYNC110
                await trio.sleep(1)

    async def lister(self, pattern, expected):
        policy = [{"effect": "allow", "resource": "record", "pattern": pattern}]
        body = {"workspace_id": self.keys["workspace_id"], "name": "narrow", "role": "reader"}
        made = self.admin.post(
            "/api/v2/keys/create",
            json=body | {"policy": policy},
            headers=bearer(self.keys["master_key"]),
        )
        headers = bearer((await answer(made))["data"]["secret"])

        async def list_page():
            page = await answer(self.admin.get("/datastores/big/records", headers=headers))
            assert [record["key"] for record in page["data"]] == [expected], page

        return list_page


def bearer(key):
    return {"authorization": f"Bearer {key}"}


async def answer(request):
    response = await request
    assert response.is_success, response.text
    return response.json() if response.content else None


# Each of these prepares its work, and gives the request, and what to wait for after its answer.


async def deletion(scene):
    """Deleting a datastore"""
    await scene.fill_datastore()
    return (
        lambda: answer(scene.admin.delete("/datastores/big")),
        lambda: scene.until_empty("records", "datastore = 'big'"),
    )


async def erasure(scene):
    """Erasing a person with that many records"""
    await scene.fill_datastore("ann")

    async def erase():
        assert (await answer(scene.admin.delete("/subjects/ann")))["records"] == scene.rows

    return erase, None


async def retention(scene):
    """Retention of usage rows, which begins within a minute"""
    await scene.fill_usage(now_ms() - 40 * DAY_MS)
    return None, lambda: scene.until_empty("usage", "true")


async def listing(scene):
    """A page under a policy that allows the last key, by its beginning"""
    last = await scene.fill_datastore()
    return await scene.lister(f"big/{last}*", last), None


async def scan(scene):
    """The same by its end, which no range describes"""
    last = await scene.fill_datastore()
    return await scene.lister(f"*{last}", last), None


async def reports(scene):
    """Eight usage summaries at once"""
    await scene.fill_usage(now_ms())

    async def summary():
        response = await scene.admin.get("/usage/summary")
        if response.status_code == 503:
            scene.refusals += 1
        else:
            assert sum(total["count"] for total in response.json()["data"]) == scene.rows

    async def summaries():
        async with trio.open_nursery() as nursery:
            for _ in range(8):
                nursery.start_soon(summary)

    return summaries, None


WORK = {each.__name__: each for each in (deletion, erasure, retention, listing, scan, reports)}


class Neighbour:
    def __init__(self, client, key):
        self.longest, self.refusals = 0, 0
        self._client, self._path = client, f"/datastores/small/records/{key}"

    async def visit(self):
        for method, body in (("PUT", {"data": {}}), ("GET", None)):
            began = time.perf_counter()
            response = await self._client.request(method, self._path, json=body)
            self.longest = max(self.longest, time.perf_counter() - began)
            assert response.is_success or response.status_code == 503, response.text
            self.refusals += not response.is_success

    async def keep_visiting(self, over):
        self.longest = 0
        while not over.is_set():
            await self.visit()
            await trio.sleep(0.02)


@asynccontextmanager
async def served(tree, database, key, *flags):
    async with (
        server_process(
            database, "--embedding-model", "none", *flags, **tree.process_settings
        ) as server,
        httpx.AsyncClient(
            base_url=server.url, headers=bearer(key), timeout=PATIENCE_SECONDS
        ) as client,
    ):
        yield client


async def measure(tree, database, prepare, rows):
    made = await run_command("init", "--database", database, "--json", **tree.process_settings)
    keys = json.loads(made.stdout)
    flags = ("--retention-days", "30") if prepare is retention else ()
    async with (
        served(tree, database, keys["api_key"], *flags) as busy,
        served(tree, database, keys["api_key"]) as other,
    ):
        await answer(busy.post("/datastores", json={"name": "small"}))
        request, aftermath = await prepare(scene := Scene(database, rows, keys, busy))
        neighbours, over = [Neighbour(busy, "a"), Neighbour(other, "b")], trio.Event()
        for neighbour in neighbours:
            await neighbour.visit()
        async with trio.open_nursery() as nursery:
            for neighbour in neighbours:
                nursery.start_soon(neighbour.keep_visiting, over)
            began, seconds = time.perf_counter(), []
            for part in (request, aftermath):
                if part:
                    await part()
                seconds.append(f"{time.perf_counter() - began:.2f}" if part else "-")
            over.set()
    waits = [f"{neighbour.longest:.3f}" for neighbour in neighbours]
    return *seconds, *waits, sum(neighbour.refusals for neighbour in neighbours), scene.refusals


def show(label, *columns):
    print(f"  {label:<24}" + "".join(f"{column:>14}" for column in columns), flush=True)


async def main(options):
    with Cluster() as cluster, released() as release:
        for name in options.only or WORK:
            print(f"{WORK[name].__doc__}: {options.rows:,} rows, in seconds")
            show(
                "", "answered", "cleared", "longest wait", "other server", "their 503s", "its 503s"
            )
            for kind, place in (("SQLite", None), ("PostgreSQL", cluster)):
                for version, tree in (("release", release), ("today", TODAY)):
                    with fresh_database(place) as database:
                        figures = await measure(tree, database, WORK[name], options.rows)
                    show(f"{kind}, {version}", *figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("only", nargs="*", help=f"of {', '.join(WORK)}")
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    if unknown := set(options.only) - WORK.keys():
        parser.error(f"there is no measurement {min(unknown)!r}")
    trio.run(main, options)
