"""Imports without a disk: from the function's files, and from a packed standard library."""

import linecache
import sys
import zipfile
import zlib
from collections.abc import Collection
from importlib.machinery import ModuleSpec
from importlib.util import decode_source
from types import CodeType, ModuleType

import wit_world

_STANDARD_LIBRARY = "/0/library.zip"  # There only while the interpreter is built.


class _Importer:
    """Finds and loads modules among `paths`."""

    paths: Collection[str]

    def code(self, path: str) -> CodeType:
        raise NotImplementedError

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        stem = name.replace(".", "/")
        for path in f"{stem}/__init__.py", f"{stem}.py":
            if path in self.paths:
                spec = ModuleSpec(name, self, origin=path, is_package=path != f"{stem}.py")  # type: ignore[arg-type]
                spec.has_location = True
                return spec
        if any(path.startswith(f"{stem}/") for path in self.paths):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__ and (path := module.__spec__.origin):
            exec(self.code(path), vars(module))


class StandardLibrary(_Importer):
    """A module that is not loaded ahead is compiled when a function first wants it."""

    def __init__(self) -> None:
        with zipfile.ZipFile(_STANDARD_LIBRARY) as library:
            self.paths: dict[str, bytes] = {
                path: zlib.compress(library.read(path)) for path in library.namelist()
            }

    def code(self, path: str) -> CodeType:
        source = decode_source(zlib.decompress(self.paths[path]))
        return compile(source, f"{_STANDARD_LIBRARY}/{path}", "exec", dont_inherit=True)


class HostLibrary(_Importer):
    """The packages that the host provides. A function that imports none pays nothing for them."""

    _PACKAGES = ("greenroom", "annotated_types")

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name.partition(".")[0] not in self._PACKAGES:
            return None
        stem = name.replace(".", "/")
        wanted = f"{stem}/__init__.py", f"{stem}.py"
        self.paths = [path for path in wanted if wit_world.library(path.encode())]
        return super().find_spec(name)

    def code(self, path: str) -> CodeType:
        return compile(wit_world.library(path.encode()), f"/0/{path}", "exec", dont_inherit=True)


class FunctionFiles(_Importer):
    def __init__(self) -> None:
        self.paths: dict[str, str] = {}
        self._code: dict[str, CodeType] = {}

    def add(self, path: str, text: str) -> None:
        """Compiles at once, so that a file which is imported late cannot hide a syntax error."""
        self.paths[path] = text
        if not path.endswith(".py"):
            return
        name = path.removesuffix(".py").partition("/")[0]
        if name in sys.stdlib_module_names or name in sys.modules:
            problem = f"Python already has a module named {name!r}, so this needs another name"
            raise SyntaxError(problem, (path, None, None, None))
        # How linecache is told to ask for a file's text only when a traceback quotes it.
        linecache.cache[path] = (lambda: text,)
        try:
            self._code[path] = compile(text, path, "exec", dont_inherit=True)
        except MemoryError:  # The parser's own limit. A real lack of memory ends the load at once.
            raise SyntaxError("it is nested too deeply", (path, None, None, None)) from None

    def code(self, path: str) -> CodeType:
        return self._code[path]

    def get_data(self, path: str) -> bytes:
        """For `pkgutil.get_data`, by which libraries read the tables that come with them."""
        if path not in self.paths:
            raise FileNotFoundError(path)
        return self.paths[path].encode()
