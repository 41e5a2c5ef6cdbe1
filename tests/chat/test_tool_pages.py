"""A page of tools costs what it returns."""

import random

import pytest

from greenroom.runtime.access.policy import Policy, matches
from greenroom.runtime.chat.tool_names import WantedNames
from greenroom.storage.transactions.definitions import FUNCTIONS
from tests.support.access import Issuer
from tests.support.checkouts import register
from tests.support.guests import answering
from tests.support.seams import open_in, storage_that
from tests.support.toolsets import BUILT_IN, tool

NAMES = [f"function__{letter}{digit}" for letter in "abcdef" for digit in range(10)]


def rule(effect, pattern, **fields):
    return {"effect": effect, "resource": "tool", "pattern": pattern, **fields}


async def test_pages_are_whole_and_read_few_rows_beyond_their_own(database_url):
    definitions, names = [], []

    async def count(step, *arguments):
        if step == "fetch" and arguments[0].statement is FUNCTIONS.find:
            definitions.append(arguments[0].values["limit"])
        if step == "fetch" and arguments[0].statement is FUNCTIONS.enabled_names:
            names.append(arguments[0].values["limit"])

    async def walk(handle, **fields):
        listed, cursor = [], ""
        while cursor is not None:
            definitions.clear(), names.clear()
            page = await handle.tools.list(limit=3, cursor=cursor, **fields)
            assert sum(definitions) <= 12 and sum(names) <= 20
            assert len(page.data) == 3 or page.next_cursor is None
            listed += [each["name"] if "format" in fields else each.name for each in page.data]
            cursor = page.next_cursor
        return listed

    async with open_in(database_url, storage=storage_that(count)) as runtime:
        issuer = Issuer(runtime, await runtime.init())
        shop, module = await runtime.workspace(), answering({})
        for name in NAMES:
            last = await register(shop, name.removeprefix("function__"), module)
        await shop.functions.update(last.id, enabled=False)
        offered = NAMES[:-1]
        assert await walk(shop) == await walk(shop, format="anthropic") == offered + BUILT_IN

        aliases = [tool("function__e1", alias="A"), tool("function__a0", alias="z")]
        mixed = [*aliases, *map(tool, [*NAMES[10:30], "function__e*", "memory__s*"])]
        await shop.toolsets.create("mixed", mixed)
        expected = ["A", *NAMES[10:30], NAMES[40], *NAMES[42:50], "memory__search", "z"]
        assert await walk(shop, toolset="mixed") == expected

        for policy, expected in (
            ([rule("allow", "function__f*"), rule("allow", NAMES[2])], [NAMES[2], *offered[50:]]),
            ([rule("deny", f"function__{letter}*") for letter in "abcd"], offered[40:] + BUILT_IN),
        ):
            key = await issuer.key(policy=policy)
            assert await walk(await runtime.authenticate(key.secret)) == expected
        key = await issuer.key(role="member", verbs=["call"])
        assert await walk(await runtime.authenticate(key.secret)) == offered


@pytest.mark.parametrize("seed", range(3))
def test_seeking_never_passes_a_wanted_name(seed):
    chance = random.Random(seed)
    names = [f"function__{a}{b}" for a in "ab" for b in ("", "-", "_", "a", "aa", "z")]

    def pattern():
        name = chance.choice(names)
        head = name[: chance.choice([0, 4, 10, 11, 12])]
        return chance.choice([name, f"{head}*", f"{head}*a", f"{head}*a*"])

    for _ in range(300):
        patterns = [pattern() for _ in range(chance.randint(1, 3))]
        actions = [{}, {"actions": ["read"]}, {"actions": ["write"]}]
        policy = Policy(
            [
                rule(chance.choice(["allow", "deny"]), pattern(), **chance.choice(actions))
                for _ in range(chance.randint(0, 3))
            ]
        )
        wanted = WantedNames(patterns, policy, ())
        for name in names:
            if policy.allows("read", "tool", name) and any(matches(p, name) for p in patterns):
                assert name in wanted
                assert all(wanted.next_function(s) <= name for s in ["", *names] if s <= name)
