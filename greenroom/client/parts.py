"""The objects that hold a client's methods, in a blocking or an awaited form.

A method takes its type from the handle's method of the same name. That is named inside a lambda,
which only a type checker looks into, since importing the handle would load the whole runtime.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from greenroom.client.drivers import finish
from greenroom.client.session import Session

P = ParamSpec("P")
R = TypeVar("R")


class Blocking:
    """For types only, as is `Awaiting`."""


class Awaiting:
    pass


Mode = TypeVar("Mode", Blocking, Awaiting)


class Part(Generic[Mode]):
    """A group of methods, such as `records`."""

    def __init__(self, session: Session, *, blocks: bool) -> None:
        self._session = session
        self._blocks = blocks


class Method(Generic[P, R]):
    """`action` is given the part, and then the caller's arguments."""

    def __init__(
        self,
        like: Callable[[], Callable[Concatenate[Any, P], Awaitable[R]]],
        action: Callable[..., Awaitable[Any]],
    ) -> None:
        self.action = action

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, part: Part[Blocking], owner: type) -> Callable[P, R]: ...
    @overload
    def __get__(self, part: Part[Awaiting], owner: type) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __get__(self, part: Part[Any] | None, owner: type) -> Any:
        if part is None:
            return self

        def blocking(*values: Any, **named: Any) -> Any:
            return finish(self.action(part, *values, **named))

        async def awaited(*values: Any, **named: Any) -> Any:
            return await self.action(part, *values, **named)

        bound = blocking if part._blocks else awaited
        bound.__name__ = self._name
        return bound


class Stream(Generic[P, R]):
    """A method whose results are iterated."""

    def __init__(self, action: Callable[Concatenate[Any, P], AsyncGenerator[R, None]]) -> None:
        self.action = action
        self.__doc__ = action.__doc__

    @overload
    def __get__(
        self, part: Part[Blocking], owner: type
    ) -> Callable[P, Generator[R, None, None]]: ...
    @overload
    def __get__(
        self, part: Part[Awaiting], owner: type
    ) -> Callable[P, AsyncGenerator[R, None]]: ...
    def __get__(self, part: Part[Any] | None, owner: type) -> Any:
        if part is None:
            return self

        def bound(*values: P.args, **named: P.kwargs) -> Any:
            items = self.action(part, *values, **named)
            return _blocking_on(items) if part._blocks else items

        return bound


def _blocking_on(items: AsyncGenerator[R, None]) -> Generator[R, None, None]:
    try:
        while True:
            try:
                yield finish(anext(items))
            except StopAsyncIteration:
                return
    finally:
        finish(items.aclose())


def awaited(part: Part[Any]) -> Any:
    """The part in the form in which one method calls another, whichever its caller has."""
    return type(part)(part._session, blocks=False)
