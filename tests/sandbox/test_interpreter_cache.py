"""Where an interpreter comes from: the cache, a build, or nowhere. JavaScript's builds quickest."""

import os
import shutil
import stat
import subprocess
import sys
import tomllib
import zipfile

import pytest
import trio
from filelock import FileLock
from packaging.requirements import Requirement

from greenroom.sandbox import native
from greenroom.sandbox.interpreters import cache, packages
from greenroom.testing import together
from tests.support import guests
from tests.support.functions import register
from tests.support.manual import ROOT
from tests.support.refusals import refused
from tests.support.servers import GREENROOM, run_command
from tests.support.source_programs import in_sandbox
from tests.support.sources import caller_of, register_source, result_of, script, source_in


@pytest.fixture
def built():
    with in_sandbox(script()):
        return cache.archive_for("javascript")


@pytest.fixture
def archive(built, tmp_path, monkeypatch):
    """Its place in a cache of the test's own, which does not exist yet."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return cache.archive_for("javascript")


@pytest.fixture
def kept(built, archive):
    archive.parent.mkdir(0o700, parents=True)
    return shutil.copy(built, archive)


def is_loaded(archive):
    return cache.read(native.new_interpreter_engine(), archive) is not None


async def assert_it_runs(shop):
    call = await caller_of(shop, script("{n: 1}"))
    assert result_of(await call()) == {"n": 1}


async def test_processes_that_start_together_leave_one_whole_private_file(archive):
    files_seen = set()

    async def watch():
        while True:
            if archive.exists():
                assert zipfile.is_zipfile(archive)  # Its index is written last.
                files_seen.add((archive.stat().st_ino, archive.stat().st_mtime_ns))
            await trio.sleep(0.005)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(watch)
        starters = await together(*(run_command("prepare", "javascript") for _ in range(3)))
        nursery.cancel_scope.cancel()
    assert [starter.stdout for starter in starters] == ["Ready: javascript\n"] * 3
    assert len(files_seen) == 1 and is_loaded(archive)
    assert {file.name for file in archive.parent.iterdir()} <= {archive.name, "javascript.lock"}
    assert [stat.S_IMODE(path.stat().st_mode) for path in (archive.parent, archive)] == [
        0o700,
        0o600,
    ]


def test_a_build_that_an_upgrade_overtakes_is_not_kept_for_the_old_files(archive, tmp_path):
    installed = shutil.copytree(ROOT / "greenroom", tmp_path / "greenroom")
    archive.parent.mkdir(0o700, parents=True)
    command, lock = [*GREENROOM, "prepare", "javascript"], archive.with_name("javascript.lock")
    with (
        FileLock(lock) as another_build,
        subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as preparing,
    ):
        began = preparing.stderr.readline()
        with (installed / "sandbox" / "interpreters" / "build_javascript.py").open("a") as file:
            file.write("# Of the next release.\n")
        another_build.release()
        warnings = preparing.stderr.read()
    assert "Preparing" in began and preparing.returncode == 0
    assert not archive.exists() and "changed during the build" in warnings


async def test_a_damaged_cache_is_never_loaded_and_is_built_again(kept, local_shop):
    whole = kept.read_bytes()
    flipped = bytearray(whole)
    flipped[len(whole) // 2] ^= 1
    assert is_loaded(kept)
    for damaged in b"", whole[: len(whole) // 2], whole[1000:], flipped:
        kept.write_bytes(damaged)
        assert not is_loaded(kept)
    (abandoned := kept.with_name("javascript-killed.part")).write_bytes(whole[:1000])
    await assert_it_runs(local_shop)
    assert is_loaded(kept) and not abandoned.exists()


async def test_what_others_can_write_is_never_loaded(kept, local_shop, caplog):
    for path in kept, kept.parent:
        mode = path.stat().st_mode
        for others in stat.S_IWGRP, stat.S_IWOTH:
            path.chmod(mode | others)
            assert not is_loaded(kept)
        path.chmod(mode)
        if os.geteuid() == 0:  # Only root can give a file away.
            os.chown(path, 12345, -1)
            assert not is_loaded(kept)
            os.chown(path, 0, -1)
        assert is_loaded(kept)
    kept.parent.chmod(0o777)
    await assert_it_runs(local_shop)
    assert "Preparing" in caplog.text and "cannot be kept" in caplog.text
    assert list(kept.parent.iterdir()) == [kept]


async def test_a_read_only_cache_is_used_as_it_is(kept, local_shop, caplog):
    kept.chmod(0o400)
    kept.parent.chmod(0o500)
    await assert_it_runs(local_shop)
    assert "Preparing" not in caplog.text and list(kept.parent.iterdir()) == [kept]


async def test_a_cache_that_cannot_be_made_costs_only_time(archive, tmp_path, local_shop, caplog):
    (tmp_path / "cache").write_text("A file is in the way, which stops even root.")
    await assert_it_runs(local_shop)
    assert "cannot be kept" in caplog.text


def requirement(name):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return {need.name: need for need in map(Requirement, project["dependencies"])}[name]


def test_a_release_has_one_version_of_each_package_in_pythons_interpreter():
    """Another version would move the heap, and so change the order of sets in any function."""
    inside = {path.partition("/")[0] for path in packages.files_for_apps()} - {"greenroom"}
    for name in "componentize_py", *inside:
        assert [each.operator for each in requirement(name.replace("_", "-")).specifier] == ["=="]


@pytest.mark.parametrize(
    "system, processor, is_needed",
    [
        ("linux", "x86_64", True),
        ("darwin", "arm64", True),
        ("win32", "AMD64", True),
        ("win32", "ARM64", False),
        ("linux", "s390x", False),
        ("freebsd14", "amd64", False),
    ],
)
def test_pythons_wheel_is_asked_for_only_where_there_is_one(system, processor, is_needed):
    platform = {"sys_platform": system, "platform_machine": processor}
    assert requirement("componentize-py").marker.evaluate(platform) == is_needed


async def test_without_pythons_wheel_all_else_runs(local_shop, monkeypatch):
    monkeypatch.setitem(sys.modules, "componentize_py", None)  # Python's own mark for "not there".
    with refused("validation_error", "source", "componentize-py is not installed"):
        await register_source(local_shop, "f", source_in("python", "def run(call): return {}"))
    await register(local_shop, "module", guests.answering({"n": 1}))
    assert result_of(await local_shop.call("function__module")) == {"n": 1}
    await assert_it_runs(local_shop)
