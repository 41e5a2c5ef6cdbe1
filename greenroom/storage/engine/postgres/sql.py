"""Statements, routines and locks as PostgreSQL spells them."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from greenroom.runtime.documents import as_text
from greenroom.storage.engine.database import Locks
from greenroom.storage.engine.statements import Column, Query, Routine, RoutineCall, Statement

# Each statement of a volatile function has a snapshot of its own, so the check sees what the
# earlier holders of the locks committed. In a single statement it would not.
_FUNCTION = """({parameters}) RETURNS integer LANGUAGE plpgsql VOLATILE AS $routine$
DECLARE
    verdict integer;
BEGIN
    PERFORM CASE WHEN (value ->> 1)::boolean THEN pg_advisory_xact_lock((value ->> 0)::bigint)
                 ELSE pg_advisory_xact_lock_shared((value ->> 0)::bigint) END
    FROM jsonb_array_elements({locks});
    verdict := ({check});
    IF verdict >= 0 THEN
{steps}
    END IF;
    RETURN verdict;
END
$routine$"""
_STEP = "IF {rows} IS NOT NULL THEN {statement}; END IF;"


class StoredFunction(NamedTuple):
    name: str  # It ends in a hash of the text, so that releases can run side by side.
    definition: str
    call: str
    check_parameters: list[str]  # Then come the rows of each step, and last the locks.


class _Parameters:
    """Numbers the parameters of several statements that are to be sent as one."""

    def __init__(self) -> None:
        self.numbers: dict[tuple[int, str], int] = {}  # By the statement's place, and the name.
        self._place = -1

    def render(self, statement: Statement, absent: frozenset[str] = frozenset()) -> str:
        self._place += 1
        return statement.render(absent, self.spell, self._rows)

    def spell(self, name: str) -> str:
        return f"${self.numbers.setdefault((self._place, name), len(self.numbers) + 1)}"

    def _rows(self, name: str, columns: list[Column]) -> str:
        picks = ", ".join(
            f"(value ->> {index})::{sql_type} AS {column}"
            for index, (column, sql_type) in enumerate(columns)
        )
        return f"(SELECT {picks} FROM jsonb_array_elements({self.spell(name)}))"


def setting(settings: Mapping[str, str], *, is_local: bool, is_durable: bool = False) -> str:
    """For durable commits only `off` is overridden: a stricter setting, for replicas, stays."""
    calls = (f"set_config({_text(n)}, {_text(value)}, {is_local})" for n, value in settings.items())
    durable = (
        f"; SELECT set_config('synchronous_commit', 'on', {is_local}) "
        "WHERE current_setting('synchronous_commit') = 'off'"
    )
    return f"SELECT {', '.join(calls)}{durable if is_durable else ''}"


def _text(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace("'", "''")
    return f"E'{escaped}'"


def lock_numbers(locks: Locks, schema: str | None) -> list[tuple[int, bool]]:
    """They are taken all at once and in this order, so no two transactions wait for each other.

    Advisory locks belong to the whole database, so each schema has names of its own.
    """
    prefix = "" if schema == "public" else f"{schema}:"
    return sorted((_lock_number(prefix + name), exclusive) for name, exclusive in locks.items())


@lru_cache(maxsize=4096)
def _lock_number(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) >> 1


def bind(queries: Sequence[Query]) -> tuple[str, list[Any]]:
    """One statement that does the work of all, and its arguments."""
    text, slots = _render(tuple((query.statement, query.absent) for query in queries))
    return text, [queries[index].bound(name) for index, name in slots]


@lru_cache(maxsize=1024)
def _render(
    statements: tuple[tuple[Statement, frozenset[str]], ...],
) -> tuple[str, list[tuple[int, str]]]:
    parameters = _Parameters()
    texts = [parameters.render(statement, absent) for statement, absent in statements]
    steps = ", ".join(f"step{index} AS ({text})" for index, text in enumerate(texts))
    return texts[0] if len(texts) == 1 else f"WITH {steps} SELECT", list(parameters.numbers)


def bind_call(locks: list[tuple[int, bool]], call: RoutineCall) -> tuple[str, list[Any]]:
    function = stored_function(call.routine)
    tables = [
        *(call.check.values[name] for name in function.check_parameters),
        *(call.rows.get(step) for step in call.routine.steps),
        locks,
    ]
    return function.call, [as_text(rows) if rows else None for rows in tables]


@cache
def stored_function(routine: Routine) -> StoredFunction:
    parameters = _Parameters()
    check = parameters.render(routine.check)
    check_parameters = [name for _, name in parameters.numbers]
    steps = [
        _STEP.format(statement=parameters.render(step), rows=parameters.spell("rows"))
        for step in routine.steps
    ]
    count = len(parameters.numbers) + 1
    text = _FUNCTION.format(
        parameters=", ".join(["jsonb"] * count),
        locks=f"${count}",
        check=check,
        steps="\n".join(steps),
    )
    name = f"greenroom_{routine.name}_{hashlib.sha256(text.encode()).hexdigest()[:12]}"
    arguments = ", ".join(f"${number + 1}" for number in range(count))
    return StoredFunction(
        name,
        f"CREATE OR REPLACE FUNCTION {name}{text}",
        f"SELECT {name}({arguments})",
        check_parameters,
    )
