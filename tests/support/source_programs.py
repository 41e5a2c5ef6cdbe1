"""Varied programs, whose output and fuel would betray a difference between two interpreters.

`python -m tests.support.source_programs` prints what this process's interpreters make of them.
"""

import json
from contextlib import closing, contextmanager

from greenroom.runtime.limits import MIB
from greenroom.runtime.runs import Budget
from greenroom.runtime.source import Declarations, Source
from greenroom.sandbox import Sandbox
from tests.support.sources import choosing

_PYTHON_TOP = """
    import csv, dataclasses, enum, gc, hashlib, heapq, io, itertools, json, math, random, re
    import statistics, sys, unicodedata, uuid, weakref
    from collections import Counter
    from datetime import date, datetime
    from decimal import Decimal
    from fractions import Fraction
    from zoneinfo import ZoneInfo

    WORDS = [f"word{n * 7919 % 1000}" for n in range(200)]
    Colour = enum.Enum("Colour", "red green blue cyan")

    @dataclasses.dataclass(frozen=True, order=True)
    class Line:
        sku: str
        cents: int

    class Plain:
        def __init__(self, n):
            self.n, self.cycle = n, self
"""
_PYTHON = [
    "list(set(WORDS))",
    "[hash(value) for value in ('a', b'a', None, int, 1.5, ('a', 1), date(2024, 1, 1), ...)]",
    "[item.n for item in {Plain(n) for n in range(50)}]",
    "[kind.__name__ for kind in {int, str, list, dict, Line, Plain, Decimal}]",
    "[id(object()), id(len), repr(Plain(1)), repr(run)]",
    "list(set(Colour))",
    "list({Line(word, n) for n, word in enumerate(WORDS)})",
    "[item.n for item in weakref.WeakSet([Plain(n) for n in range(20)])]",
    "[len([Plain(n) for n in range(5000)]), gc.collect()]",
    "list(sys.modules)",
    "[kind.__name__ for kind in object.__subclasses__()]",
    "sum(Decimal(n) / 7 for n in range(100))",
    "str(sum(Fraction(1, n) for n in range(1, 60)))",
    "[f(1.2345) for f in (math.sin, math.exp, math.log, math.gamma, math.erf)]",
    "statistics.stdev(n * 0.37 for n in range(100))",
    "str(3**2000)",
    "datetime(2024, 3, 31, 1, 30, tzinfo=ZoneInfo('UTC')).astimezone(ZoneInfo('Europe/Oslo'))",
    "datetime.strptime('5 March 2024', '%d %B %Y')",
    "re.findall('(?i)[aeiou]r(d[0-4]+)', ' '.join(WORDS))",
    "Counter(''.join(WORDS)).most_common()",
    "heapq.nsmallest(5, itertools.product(WORDS[:9], repeat=2))",
    "list(csv.reader(io.StringIO('a,b' + chr(10) + '1,2')))",
    "[hashlib.sha256(json.dumps(WORDS).encode()).hexdigest(), uuid.uuid5(uuid.NAMESPACE_DNS, 'a')]",
    "unicodedata.normalize('NFKD', 'Ångström ﬁ')",
    "random.Random('seed').sample(WORDS, 9)",
    "str(__import__('ipaddress').ip_network('10.0.0.0/30').broadcast_address)",
    "__import__('not_there')",
    "WORDS.apend",
    "print(*set(WORDS))",
]
_SCRIPT_TOP = """
    const words: string[] = Array.from({ length: 200 }, (_, n) => `word${(n * 7919) % 1000}`);
    enum Colour { Red, Green }
    class Line { constructor(public sku: string, readonly cents: number) {} }
"""
_SCRIPT = [
    "[...new Set(words)].sort()",
    "Object.groupBy(words, (word) => word.length)",
    "[...new Map(words.map((word, n) => [new Line(word, n), n])).keys()]",
    "words.map((word) => new WeakMap([[{ word }, 1]])).length",
    "words.flatMap((word) => words.map(() => { const a: any = {}; a.a = a; return 1; })).length",
    "[Math.sin, Math.exp, Math.log, Math.cbrt].map((f) => f(1.2345))",
    "3n ** 200n",
    "new Date(Date.UTC(2024, 2, 31)).toString()",
    "words.join(' ').match(/[aeiou]r(d[0-4]+)/gi)",
    "await Promise.all(words.map(async (word) => word.toUpperCase().normalize('NFKD')))",
    "Object.getOwnPropertyNames(globalThis)",
    "Colour",
    "(words as any).apend()",
    "console.log(new Set(words))",
]
PROGRAMS = {
    "python": [f"return [{value}]" for value in _PYTHON],
    "typescript": [f"return [{value}];" for value in _SCRIPT],
}
_TOPS = {"python": _PYTHON_TOP, "typescript": _SCRIPT_TOP}

BUDGET = Budget(fuel=2_000_000_000, memory_bytes=128 * MIB, output_bytes=MIB, seconds=60)


@contextmanager
def in_sandbox(source, *, wasi="strict", transactional=False):
    """The source as a program, without a runtime around it, for what only the sandbox shows."""
    memory_bytes, declarations = BUDGET.memory_bytes, Declarations(transactional)
    with closing(Sandbox(max_memory_bytes=memory_bytes, concurrent_runs=1)) as sandbox:
        yield sandbox.load(Source(**source), declarations, wasi=wasi, memory_bytes=memory_bytes)


def input_for(case):
    return json.dumps({"arguments": {"case": case}}).encode()


def loaded(language):
    return in_sandbox(choosing(language, PROGRAMS[language], _TOPS[language]))


def run(program, case):
    done = program.run(input_for(case), BUDGET)
    failure = done.failure and done.failure.code
    assert failure == ("executor_failed" if "apend" in case or "not_there" in case else None), done
    return [done.output.decode(), done.stderr.decode(), done.fuel_used]


if __name__ == "__main__":
    results = {}
    for name, cases in PROGRAMS.items():
        with loaded(name) as ready:
            results |= {case: run(ready, case) for case in cases}
    print(json.dumps(results))
