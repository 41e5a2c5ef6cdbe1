"""Takes a WebAssembly component apart into its core modules, and the way they are linked.

CPython comes as a component: libc, libpython and the rest are separate modules that share one
memory. wasmtime's API for components hides that memory, and a snapshot needs it. So the modules are
instantiated one by one, as the component prescribes. This reads only what componentize-py writes.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from greenroom.sandbox import binary
from greenroom.sandbox.binary import Reader
from greenroom.sandbox.layout import HOST, Export

_MODULE, _CORE_INSTANCE, _ALIAS, _CANONICAL = 1, 2, 6, 8
_FUNCTION = 0  # Among the sorts of core items.
_LIFT, _LOWER = 0, 1
_OPTIONS_WITH_INDEX = (3, 4, 5)

Exports = Mapping[str, Export]


@dataclass
class Unbundled:
    modules: list[bytes] = field(default_factory=list)  # In the order of their instantiation.
    arguments: list[Mapping[str, Exports]] = field(default_factory=list)  # Of each, by namespace.
    functions: dict[str, Export] = field(default_factory=dict)  # That the component refers to.


class _ExportsOf(dict[str, Export]):
    def __init__(self, instance: int) -> None:
        self._instance = instance

    def __missing__(self, name: str) -> Export:
        return self._instance, name


def unbundle(component: bytes, host_functions: Sequence[str]) -> Unbundled:
    """`host_functions` names the component's imports, in their order."""
    return _Parser(host_functions).parse(component)


class _Parser:
    """Follows the component's index spaces, each of which grows as its sections are read."""

    def __init__(self, host_functions: Sequence[str]) -> None:
        self._host_functions = host_functions
        self._result = Unbundled()
        self._modules: list[bytes] = []
        self._instances: list[Exports] = []
        self._items: defaultdict[int, list[Export]] = defaultdict(list)  # By sort.

    def parse(self, component: bytes) -> Unbundled:
        readers = {_CORE_INSTANCE: self._instance, _ALIAS: self._alias, _CANONICAL: self._canonical}
        for section, body in binary.sections(component):
            if section == _MODULE:
                self._modules.append(body)
            elif read := readers.get(section):
                reader = Reader(body)
                for _ in reader.items():
                    read(reader)
        self._result.functions = {name: (at, name) for at, name in self._items[_FUNCTION]}
        return self._result

    def _instance(self, reader: Reader) -> None:
        is_list_of_exports = reader.byte()
        if is_list_of_exports:
            self._instances.append(
                {reader.name(): self._items[reader.byte()][reader.number()] for _ in reader.items()}
            )
            return
        self._instances.append(_ExportsOf(len(self._result.modules)))
        self._result.modules.append(self._modules[reader.number()])
        arguments = {}
        for _ in reader.items():
            namespace, _sort = reader.name(), reader.byte()
            arguments[namespace] = self._instances[reader.number()]
        self._result.arguments.append(arguments)

    def _alias(self, reader: Reader) -> None:
        is_core, sort, target = reader.byte() == 0, reader.byte(), reader.byte()
        if not is_core or target != 1:
            raise ValueError("Only exports of core instances can be aliased.")
        self._items[sort].append(self._instances[reader.number()][reader.name()])

    def _canonical(self, reader: Reader) -> None:
        kind, _sort, function = reader.byte(), reader.byte(), reader.number()
        for _ in reader.items():
            if reader.byte() in _OPTIONS_WITH_INDEX:
                reader.number()
        if kind == _LOWER:
            self._items[_FUNCTION].append((HOST, self._host_functions[function]))
        elif kind == _LIFT:
            reader.number()  # Its type.
        else:
            raise ValueError("Only lifted and lowered functions are understood.")
