"""A damaged module is refused at upload, or else runs to an outcome that the contract names.

GREENROOM_TEST_EXAMPLES multiplies the number of mutants, and GREENROOM_TEST_SEED gives others.
"""

import os
import random
from collections import Counter

import pytest

from greenroom import GreenroomError
from greenroom.sandbox import binary
from tests.support import guests
from tests.support.checkouts import register
from tests.support.guests import wasi_import

ROUNDS = int(os.environ.get("GREENROOM_TEST_EXAMPLES", 1))
SEED = os.environ.get("GREENROOM_TEST_SEED", "0")

OUTCOMES = {None, "trapped", "out_of_fuel", "out_of_memory", "invalid_output", "executor_failed"}
# Value types, section ids, opcodes and the ends of a LEB128 byte.
TELLING_BYTES = bytes([*range(14), 0x40, 0x41, 0x60, 0x6F, 0x70, *range(0x7B, 0x81), 0xFD, 0xFF])

EVERY_SECTION = guests.answering(
    {"ok": True},
    first="""(drop (call_indirect (param v128) (result i32) (global.get $lanes) (i32.const 1)))
             (memory.init $spare (i32.const 64) (i32.const 0) (i32.const 4))
             (drop (table.grow (ref.null func) (i32.const 2)))
             (drop (call $random_get (i32.const 32) (i32.const 8)))""",
    imports=wasi_import("random_get", "i32 i32"),
    definitions="""(global $lanes (export "lanes") (mut v128) (v128.const i64x2 1 2))
                   (table (export "table") 2 8 funcref)
                   (elem (i32.const 1) $first_lane)
                   (func $first_lane (export "lane") (param v128) (result i32)
                       (i32x4.extract_lane 0 (local.get 0)))
                   (func $begin (drop (memory.grow (i32.const 1))))
                   (start $begin)
                   (data $spare "four")""",
)
SMALL = [EVERY_SECTION, guests.echo(), guests.exiting(0), guests.recurser(), guests.memory_eater()]


def flipped(module, chance):
    mutant = bytearray(module)
    for _ in range(chance.choice([1, 1, 2, 4])):
        at = chance.randrange(len(mutant))
        one_bit = mutant[at] ^ 1 << chance.randrange(8)
        mutant[at] = chance.choice([one_bit, chance.choice(TELLING_BYTES)])
    return bytes(mutant)


def truncated(module, chance):
    """Anywhere, or after a whole section, where what is left may still be valid."""
    sections = list(binary.sections(module))
    whole = joined(sections[: chance.randint(0, len(sections))])
    return chance.choice([whole, module[: chance.randrange(len(module))]])


def spliced(module, chance):
    """A section is dropped, doubled or moved, or comes from another module."""
    sections = list(binary.sections(module))
    own = sections.pop(at := chance.randrange(len(sections)))
    foreign = dict(binary.sections(chance.choice(SMALL)))
    replacement = [(own[0], foreign.get(own[0], b"\0"))]
    stranger = [own, chance.choice(list(foreign.items()))]
    at = chance.choice([at, at, at, chance.randint(0, len(sections))])
    sections[at:at] = chance.choice([[], [own, own], replacement, replacement, stranger])
    return joined(sections)


def rewritten(module, chance):
    """One section's content changes, and its length is put right, to get past the framing."""
    sections = list(binary.sections(module))
    kind, body = sections[index := chance.randrange(len(sections))]
    at = chance.randrange(len(body))
    telling = bytes([chance.choice(TELLING_BYTES)])
    piece = chance.choice(
        [telling, telling, telling * 2, b"", b"\xff\xff\xff\xff\x0f", b"\xff\x7f"]
    )
    sections[index] = kind, body[:at] + piece + body[at + 1 :]
    return joined(sections)


def joined(sections):
    return binary.HEADER + b"".join(bytes([kind]) + binary.sized(body) for kind, body in sections)


async def fate(shop, module, wasi="frozen"):
    try:
        function = await register(shop, "mutant", module, wasi=wasi, fuel_limit=1_000_000)
    except GreenroomError as error:
        assert (error.code, error.field) == ("validation_error", "module"), module.hex()
        assert error.message.isprintable()
        return "refused"
    call = await shop.call("function__mutant", {})
    assert call.error_code in OUTCOMES, module.hex()
    await shop.functions.delete(function.id)
    return call.error_code


@pytest.mark.parametrize("mutate", [flipped, truncated, spliced, rewritten])
async def test_a_mutated_module_is_refused_or_runs_to_a_known_outcome(local_shop, mutate):
    chance, fates = random.Random(f"{SEED} {mutate.__name__}"), Counter()
    for _ in range(120 * ROUNDS):
        mutant = mutate(chance.choice([EVERY_SECTION, chance.choice(SMALL)]), chance)
        fates[await fate(local_shop, mutant, chance.choice(["frozen", "frozen", "strict"]))] += 1
    print(dict(fates))
    assert {"refused", None} < set(fates)
    assert await fate(local_shop, EVERY_SECTION) is None


async def test_a_mutated_real_module_is_refused_or_runs_to_a_known_outcome(local_shop):
    """Few, since each one that is accepted is compiled."""
    chance, fates = random.Random(SEED), Counter()
    module = guests.example("tier-price")["module"]
    for mutate in [flipped, truncated, spliced, rewritten] * 2 * ROUNDS:
        fates[await fate(local_shop, mutate(module, chance))] += 1
    print(dict(fates))
    assert len(fates) > 1
