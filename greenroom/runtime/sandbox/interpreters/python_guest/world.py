"""The clock, randomness, files, the network and time zones, as a function meets them.

Whatever reaches WASI ends the run with a bare trap. These stand-ins answer first, with a constant
or with an error that says what to do instead.
"""

import datetime
import errno
import gc
import hashlib
import io
import os
import random
import select
import sys
import time
import zoneinfo
from collections.abc import Callable
from typing import Any, NoReturn

import wit_world

_FROZEN_SECONDS = 946_684_800  # As for modules: 2000-01-01T00:00:00Z.
_LOG_CHARACTERS = 64 * 1024  # The host keeps no more, so printing more would only waste time.
_LEAST_LOG_COST = 4  # Each write is a call to the host, however short.
_FILE_FUNCTIONS = "stat lstat readlink mkdir rmdir remove unlink rename replace chdir"

is_frozen = False


class NoClock(RuntimeError):
    pass


class NoRandomness(RuntimeError):
    pass


def seal() -> None:
    _replace_clocks()
    _replace_randomness()
    _replace_files_and_network()
    sys.stdin, sys.stdout = io.StringIO(), _Log()
    sys.stderr = sys.__stdout__ = sys.__stderr__ = sys.stdout  # type: ignore[misc,assignment]


def _now(*_: object) -> float:
    asker = sys._getframe()
    while asker.f_globals is globals() and asker.f_back:
        asker = asker.f_back
    # `logging` reads the clock as it loads and for each line, though it seldom shows the time.
    if is_frozen or asker.f_globals.get("__name__") == "logging":
        return float(_FROZEN_SECONDS)
    raise NoClock(
        'A function has no clock. Declare "context": ["now"] and use call.context["now"], '
        "or pass the time as an argument."
    )


def _sleep(_seconds: float) -> NoReturn:
    raise RuntimeError("A function cannot sleep.")


def _replace_clocks() -> None:
    gmtime, ctime, asctime, strftime = time.gmtime, time.ctime, time.asctime, time.strftime
    stand_ins: dict[str, Callable[..., object]] = {
        "sleep": _sleep,
        "gmtime": lambda at=None: gmtime(_now() if at is None else at),
        "localtime": lambda at=None: gmtime(_now() if at is None else at),
        "ctime": lambda at=None: ctime(_now() if at is None else at),
        "asctime": lambda at=None: asctime(at or gmtime(_now())),
        "strftime": lambda form, at=None: strftime(form, at or gmtime(_now())),
    }
    for name in "time", "monotonic", "perf_counter", "process_time", "thread_time", "clock_gettime":
        stand_ins |= {name: _now, f"{name}_ns": lambda *_: int(_now()) * 10**9}
    # Like the originals, they must not become methods in a class such as `logging.Formatter`.
    vars(time).update({name: staticmethod(stand_in) for name, stand_in in stand_ins.items()})
    # These types are written in C and refuse `setattr`, so their own dictionaries are changed.
    gc.get_referents(vars(datetime.date))[0].update(
        today=classmethod(lambda kind: kind.fromtimestamp(_now()))
    )
    gc.get_referents(vars(datetime.datetime))[0].update(
        now=classmethod(lambda kind, tz=None: kind.fromtimestamp(_now(), tz)),
        utcnow=classmethod(lambda kind: kind.fromtimestamp(_now())),
    )


_draws = 0


def _random_bytes(count: int) -> bytes:
    global _draws
    if not is_frozen:
        raise NoRandomness(
            "A function has no randomness. Pass a seed as an argument, and use random.Random(seed)."
        )
    _draws += 1
    return hashlib.shake_128(_draws.to_bytes(8, "little")).digest(count)


def _replace_randomness() -> None:
    vars(os)["urandom"] = vars(sys.modules["posix"])["urandom"] = _random_bytes
    vars(random)["_urandom"] = _random_bytes
    seed = random.Random.seed
    shared: random.Random = vars(random)["_inst"]
    shared.seed(0)
    is_seeded = False

    def seed_or_refuse(self: random.Random, a: Any = None, version: int = 2) -> None:
        nonlocal is_seeded
        seed(self, _random_bytes(16) if a is None else a, version)
        is_seeded |= self is shared

    def once_seeded(draw: Callable[..., Any]) -> Callable[..., Any]:
        def drawing(*arguments: Any, **keywords: Any) -> Any:
            if not is_seeded:
                shared.seed()
            return draw(*arguments, **keywords)

        return drawing

    random.Random.seed = seed_or_refuse  # type: ignore[method-assign]
    for name in random.__all__:
        if getattr(vars(random)[name], "__self__", None) is shared:
            setattr(
                random, name, shared.seed if name == "seed" else once_seeded(vars(random)[name])
            )


def _no_files(*_: object, **__: object) -> NoReturn:
    raise FileNotFoundError(errno.ENOENT, "A function has no files")


def _no_network(*_: object) -> NoReturn:
    raise OSError(errno.ENETDOWN, "A function has no network")


def _replace_files_and_network() -> None:
    def audit(event: str, _: object) -> None:
        if event in ("open", "os.listdir", "os.scandir"):
            _no_files()
        if event.startswith("socket."):
            _no_network()

    sys.addaudithook(audit)  # It also stops C code, such as the parser's quoting of a bad line.
    for name in _FILE_FUNCTIONS.split():
        setattr(os, name, _no_files)
    vars(os).update(access=lambda *_, **__: False, isatty=lambda _: False)
    vars(select).update(select=_no_network, poll=_no_network)  # `subprocess` tries it as it loads.
    os.environ.clear()
    zoneinfo.reset_tzpath([])
    vars(zoneinfo)["_common"].load_tzdata = _zone
    zoneinfo.available_timezones = lambda: set(wit_world.zone(b"").decode().split())


def _zone(key: str) -> io.BytesIO:
    if key and (rules := wit_world.zone(key.encode())):
        return io.BytesIO(rules)
    raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {key}")


class _Log(io.TextIOBase):
    encoding = "utf-8"
    _room = _LOG_CHARACTERS

    def write(self, text: str) -> int:
        if self._room > 0 and text:
            wit_world.log(text[: self._room].encode(errors="backslashreplace"))
            self._room -= max(len(text), _LEAST_LOG_COST)
        return len(text)
