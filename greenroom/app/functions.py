"""An app's functions: what their signatures say, and their arguments and results as JSON."""

import inspect
import json
from collections.abc import Callable, Sequence
from functools import cached_property, update_wrapper
from typing import Any, Concatenate, Generic, Literal, ParamSpec, TypeVar

from greenroom.app.codecs import (
    Codec,
    Member,
    Use,
    codec_of,
    default_as_json,
    hints_of,
    object_codec,
)
from greenroom.app.errors import BadArguments, Mistake, declared_at
from greenroom.app.values import Unfit

Context = TypeVar("Context")
P = ParamSpec("P")
R = TypeVar("R")

Callers = Sequence[Literal["backend", "persons", "anonymous"]]


class Bound(Generic[Context, R]):
    """A function with its arguments."""

    def __init__(self, function: "Function[Context, ..., R]", arguments: dict[str, Any]) -> None:
        self.function = function
        self.arguments = arguments  # As JSON.

    def result_from(self, result: dict[str, Any]) -> R:
        """What the function returned, from the `result` of its call."""
        returned: R = self.function._result.load(result)
        return returned


class Function(Generic[Context, P, R]):
    _use: Use = "argument"  # Of its parameters.

    def __init__(
        self,
        body: Callable[Concatenate[Context, P], R],
        kind: Literal["query", "mutation", "workflow"],
        context: type[Context],
        *,
        callers: Callers,
        internal: bool,
        cron: str | None,
    ) -> None:
        if not inspect.isfunction(body):
            raise Mistake(f"@app.{kind}() goes directly above a def, and only once.")
        update_wrapper(self, body)
        self.name = body.__name__
        self._body: Callable[..., R] = body
        self._kind = kind
        self._context = context
        self._callers = callers
        self._is_internal = internal
        self._cron = cron
        code = inspect.unwrap(body).__code__
        self._place = (code.co_filename, code.co_firstlineno)

    def __call__(self, context: Context, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Runs its body in the caller's transaction, as plain Python."""
        if not isinstance(context, self._context):
            if type(context).__name__ == "Flow":
                raise Mistake(f"In a workflow, write flow.run({self.name}.bind(…)).")
            if self._kind == "workflow":
                raise Mistake(f"To start a workflow, write tx.start({self.name}.bind(…)).")
            if type(context) in self._context.__bases__:
                raise Mistake(f"A query cannot call {self.name}. Make it an @app.mutation() too.")
            raise Mistake(
                f"{self.name} takes a {self._context.__name__} first. In a function, write "
                f"{self.name}(tx, …). From outside, write client.run({self.name}.bind(…)). "
                f"In a workflow, write flow.run({self.name}.bind(…))."
            )
        return self._body(context, *args, **kwargs)

    def bind(self, *args: P.args, **kwargs: P.kwargs) -> Bound[Context, R]:
        try:
            return Bound(self, self._parameters.dump(self._by_name(args, kwargs)))
        except Unfit as problem:
            raise Mistake(problem.told(f"In {self.name}.bind, arguments")) from None
        except Mistake:
            raise
        except TypeError as error:
            raise Mistake(f"{self.name}.bind takes the arguments after tx: {error}.") from None

    def _by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """A workflow binds all its steps at every resume, and `Signature.bind` is slow."""
        if not kwargs and len(args) == len(self._positional) == len(self._signature.parameters):
            return dict(zip(self._positional, args, strict=True))
        return dict(self._signature.bind(*args, **kwargs).arguments)

    def _check_digits(self, arguments: str) -> None:
        try:
            if check := self._parameters.check_digits:
                check(json.loads(arguments, parse_float=str))
        except Unfit as problem:
            raise BadArguments(problem.told("arguments")) from None

    def _run(self, context: Context, arguments: dict[str, Any]) -> Any:
        try:
            loaded = self._parameters.load(arguments)
        except Unfit as problem:
            raise BadArguments(problem.told("arguments")) from None
        returned = self._body(context, **loaded)
        try:
            return self._result.dump(returned)
        except Unfit as problem:
            mistake = Mistake(problem.told(f"The result of {self.name}"))
            mistake.place = self._place
            raise mistake from None

    def _describe(self) -> dict[str, Any]:
        with declared_at(self._place):
            self._check()
            self._positional  # noqa: B018  (so that no call has to work it out)
            return {
                "name": self.name,
                "place": self._place,
                "kind": self._kind,
                "description": inspect.getdoc(self._body) or self.name,
                "parameters": self._parameters.schema,
                "output_schema": self._result.schema,
                "callers": list(self._callers),
                "internal": self._is_internal,
                "cron": self._cron,
            }

    def _check(self) -> None:
        name, body = self.name, self._body
        if inspect.iscoroutinefunction(body) or inspect.isasyncgenfunction(body):
            raise Mistake(f"{name} is async. Write def: nothing in a function needs await.")
        if inspect.isgeneratorfunction(body):
            raise Mistake(f"{name} has a yield. Return a list.")
        given = self._hints.get(next(iter(inspect.signature(body).parameters), ""))
        if not (
            isinstance(given, type) and given is not object and issubclass(self._context, given)
        ):
            if self._kind == "workflow":
                raise Mistake(f"A workflow takes its flow first: def {name}(flow: Flow, …).")
            example = f"def {name}(tx: {self._context.__name__}, …)"
            cure = " One that writes needs @app.mutation()." if self._kind == "query" else ""
            raise Mistake(f"A {self._kind} takes its transaction first: {example}.{cure}")
        if not (self._is_internal or inspect.getdoc(body)):
            raise Mistake(f"{name} needs a docstring, which tells a model what it is for.")
        if isinstance(self._callers, str):
            raise Mistake(f'callers is a list, as in callers=["{self._callers}"].')
        if self._cron is not None and not self._is_internal:
            raise Mistake(f"{name} has a cron, so it needs internal=True as well.")

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return hints_of(self._body)

    @cached_property
    def _signature(self) -> inspect.Signature:
        """Without the transaction."""
        self._hints  # noqa: B018  (a type that is not found is reported with its cure)
        whole = inspect.signature(self._body)
        return whole.replace(parameters=list(whole.parameters.values())[1:])

    @cached_property
    def _positional(self) -> list[str]:
        parameters = self._signature.parameters
        return [name for name, each in parameters.items() if each.kind is not each.KEYWORD_ONLY]

    @cached_property
    def _parameters(self) -> Codec:
        members = {}
        for name, parameter in self._signature.parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise Mistake(f"Callers name each argument, so {name} cannot have *, ** or /.")
            if name not in self._hints:
                raise Mistake(f"The parameter {name} needs a type, as in {name}: str.")
            members[name] = member = Member(codec_of(self._hints[name], self._use))
            if parameter.default is not parameter.empty:
                default = default_as_json(member.codec, parameter.default, name)
                members[name] = Member(member.codec, False, default)
        return object_codec(members)

    @cached_property
    def _result(self) -> Codec:
        """A result is an object. So None is `{}`, and any other value is under `value`."""
        if "return" not in self._hints:
            raise Mistake(f"{self.name} needs a return type, such as -> None.")
        codec = codec_of(self._hints["return"], "result")
        if codec.schema.get("type") == "object":
            return codec
        if codec.schema.get("type") == "null":
            return Codec(
                object_codec({}).schema, lambda none: codec.dump(none) or {}, lambda _: None
            )
        return Codec(
            object_codec({"value": Member(codec)}).schema,
            lambda value: {"value": codec.dump(value)},
            lambda result: codec.load(result["value"]),
        )
