"""Imports without a disk: from the function's files, and from a packed library."""

import linecache
import marshal
import sys
import zipfile
import zlib
from collections.abc import Collection
from importlib.machinery import ModuleSpec
from importlib.util import decode_source
from types import CodeType, ModuleType

_LIBRARY = "/0/library.zip"  # There only while the interpreter is built.
_FOR_APPS = ("greenroom/", "annotated_types/")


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


class Library(_Importer):
    """The standard library, and the packages that every app imports.

    A module that is not loaded ahead is compiled when a function first wants it. Those for apps
    are compiled ahead, since that would be most of each app's load, and of its snapshot.
    """

    def __init__(self) -> None:
        with zipfile.ZipFile(_LIBRARY) as library:
            self.paths: dict[str, bytes] = {
                path: zlib.compress(library.read(path)) for path in library.namelist()
            }
        self._compiled = {
            path: marshal.dumps(self._compile(path))
            for path in self.paths
            if path.startswith(_FOR_APPS)
        }

    def code(self, path: str) -> CodeType:
        code: CodeType = (
            marshal.loads(self._compiled[path]) if path in self._compiled else self._compile(path)
        )
        return code

    def _compile(self, path: str) -> CodeType:
        source = decode_source(zlib.decompress(self.paths[path]))
        return compile(source, f"{_LIBRARY}/{path}", "exec", dont_inherit=True)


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
