"""What `Timeline.span` returns: a context manager that also decorates functions of every kind."""

import functools
import inspect
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from typing import Any

from debugexec.errors import InputError


class SpanContext:
    def __init__(self, timed: Callable[[], AbstractContextManager[object]]) -> None:
        self._timed = timed
        self._open: list[AbstractContextManager[object]] = []

    def __enter__(self) -> None:
        self._open.append(self._timed())
        self._open[-1].__enter__()

    def __exit__(self, *failure: Any) -> None:
        self._open.pop().__exit__(*failure)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Calling a coroutine or a generator function does none of its work, so that is timed where it happens."""

        def plain(*args: Any, **kwargs: Any) -> Any:
            with self._timed():
                return function(*args, **kwargs)

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            with self._timed():
                return await function(*args, **kwargs)

        def stepped(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator = function(*args, **kwargs)
            resume, given = generator.send, None
            while True:
                with self._timed():
                    try:
                        item = resume(given)
                    except StopIteration as end:
                        return end.value
                try:
                    resume, given = generator.send, (yield item)
                except BaseException as thrown:
                    resume, given = generator.throw, thrown

        if inspect.isasyncgenfunction(function):
            raise InputError("A span cannot decorate an async generator. Put `with timeline.span(...)` inside it.")
        if inspect.isgeneratorfunction(function):
            return functools.wraps(function)(stepped)
        return functools.wraps(function)(awaited if inspect.iscoroutinefunction(function) else plain)
