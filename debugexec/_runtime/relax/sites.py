"""Following a live run through the statements that `build` described."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from debugexec._types import BuildInfo, Site

_NOT_KERNELS = ("vm.builtin.", "runtime.", "shape_func", "compute_symbolic_expr")
# These do a layer's work, with kernels that the cache was given.
_CACHE_BUILTINS = ("vm.builtin.attention_kv_cache_", "vm.builtin.rnn_state_get", "vm.builtin.rnn_state_set")


@dataclass
class _Frame:
    kernels: frozenset[str]
    ahead: list[Site]
    """The statements still to run, the next one last. Empty once the place is lost."""


class SiteCursor:
    """Says which described statement each call of one run is.

    Where the run departs from the description, the rest of that function's calls get no site.
    """

    def __init__(self, info: BuildInfo, entry: str) -> None:
        self._functions = info.functions
        self._kernels: dict[str, frozenset[str]] = {}
        self._frames: list[_Frame] = []
        self.enter(entry)

    def enter(self, function_name: str) -> None:
        sites = self._functions.get(function_name, ())
        if function_name not in self._kernels:
            self._kernels[function_name] = frozenset(site.kernel for site in flatten(sites) if site.kernel)
        self._frames.append(_Frame(self._kernels[function_name], list(reversed(sites))))

    def leave(self) -> None:
        if len(self._frames) > 1:
            self._frames.pop()

    def branch(self, taken: bool) -> None:
        ahead = self._frames[-1].ahead
        if ahead and ahead[-1].kernel is None:
            site = ahead.pop()
            ahead.extend(reversed(site.then if taken else site.otherwise))
        else:
            ahead.clear()

    def next(self, kernel_name: str) -> Site | None:
        frame = self._frames[-1]
        # An observer may see only the library's own kernels.
        while kernel_name in frame.kernels and frame.ahead and _is_unseen_builtin(frame.ahead[-1], kernel_name):
            frame.ahead.pop()
        if frame.ahead and frame.ahead[-1].kernel == kernel_name:
            return frame.ahead.pop()
        if kernel_name in frame.kernels:
            frame.ahead.clear()
        return None


def _is_unseen_builtin(site: Site, called: str) -> bool:
    return site.kernel is not None and site.kernel != called and site.kernel.startswith("vm.builtin.")


def is_site(function_name: str) -> bool:
    """Whether a description lists the calls of this kernel or packed function."""
    return function_name.startswith(_CACHE_BUILTINS) or not function_name.startswith(_NOT_KERNELS)


def flatten(sites: Sequence[Site]) -> Iterator[Site]:
    """Every kernel call, those of both branches of an `If` included."""
    for site in sites:
        if site.kernel is None:
            yield from flatten(site.then + site.otherwise)
        else:
            yield site
