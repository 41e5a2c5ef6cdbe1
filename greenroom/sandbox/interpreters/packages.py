"""The installed packages that interpreters come from. They are never imported here."""

import hashlib
import platform
from importlib import metadata, util
from pathlib import Path

from greenroom.runtime.errors import invalid
from greenroom.runtime.source import Language
from greenroom.sandbox import settings

_PACKAGES = {"python": "componentize_py", "javascript": "quickjs_rs", "typescript": "quickjs_rs"}
_HERE = Path(__file__).parent


def folder(package: str) -> Path:
    spec = util.find_spec(package)
    assert spec and spec.origin
    return Path(spec.origin).parent


def files_for_apps() -> dict[str, Path]:
    """The Python interpreter holds these, each by the path from which an app imports it."""
    folders = {
        "greenroom/app": _HERE.parents[1] / "app",
        "annotated_types": folder("annotated_types"),
    }
    return {
        f"{package}/{file.name}": file
        for package, place in folders.items()
        for file in sorted(place.glob("*.py"))
        if not file.name.startswith("test")
    }


def require(language: Language) -> None:
    if util.find_spec(package := _PACKAGES[language]) is None:
        raise invalid(
            "source",
            f"This machine cannot run {language} functions: the package "
            f"{package.replace('_', '-')} is not installed, or has no build for this platform.",
        )


def fingerprint(language: Language) -> str:
    """Changes with anything that a built interpreter depends on."""
    versions = metadata.version(_PACKAGES[language]), metadata.version("wasmtime")
    digest = hashlib.sha256(
        repr((versions, platform.machine(), settings.INTERPRETER_ENGINE)).encode()
    )
    for file in _build_files(language):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def _build_files(language: Language) -> list[Path]:
    """The files that go into a build. The settings count by their values."""
    files = [_HERE.with_name(name) for name in ("binary.py", "layout.py")]
    files += [_HERE / name for name in ("building.py", "cache.py")]
    if language == "python":
        files += [_HERE / "build_python.py", _HERE / "component.py"]
        files += [*sorted(_HERE.glob("python_guest/*.*")), *files_for_apps().values()]
    elif language == "javascript":
        files.append(_HERE / "build_javascript.py")
    return files
