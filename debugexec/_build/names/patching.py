"""Wrapping functions of modules for a while, without importing those modules before the program does."""

import functools
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple


class Patch(NamedTuple):
    module: str
    attribute: str
    """A function's name, or `Class.method`. One that this version of the module lacks is passed over."""
    wrapper: Callable[..., Any]
    """Called with the original function, and then the call's own arguments."""


class Patches(importlib.abc.MetaPathFinder):
    def __init__(self, patches: Sequence[Patch]) -> None:
        self._patches = patches
        self._applied: list[tuple[object, str, object, object]] = []
        self._is_active = False

    def apply(self) -> None:
        self._is_active = True
        sys.meta_path.insert(0, self)
        for name in {patch.module for patch in self._patches} & sys.modules.keys():
            self._patch(sys.modules[name])

    def undo(self) -> None:
        self._is_active = False
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        for owner, name, original, patched in reversed(self._applied):
            if vars(owner).get(name) is patched:  # Otherwise the program has wrapped it in turn.
                setattr(owner, name, original)
        self._applied.clear()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if all(patch.module != name for patch in self._patches):
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and isinstance(loader := spec.loader, importlib.machinery.SourceFileLoader):
            execute = loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                del loader.exec_module
                execute(module)
                self._patch(module)

            loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec

    def _patch(self, module: ModuleType) -> None:
        for patch in self._patches:
            class_name, _, name = patch.attribute.rpartition(".")
            owner = getattr(module, class_name, None) if class_name else module
            if self._is_active and patch.module == module.__name__ and name in getattr(owner, "__dict__", ()):
                original = vars(owner)[name]
                setattr(owner, name, patched := self._wrapped(original, patch.wrapper))
                self._applied.append((owner, name, original, patched))

    def _wrapped(self, original: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def patched(*args: object, **options: object) -> object:
            return wrapper(original, *args, **options) if self._is_active else original(*args, **options)

        return patched
