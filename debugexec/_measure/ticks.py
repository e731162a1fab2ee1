"""The one loop that runs calls in model order, with a single clock read between them."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from debugexec._runtime.program import kernel_error
from debugexec._types.nodes import Node

Tick = TypeVar("Tick", int, float)


def tick_through(calls: Sequence[Callable[[], object]], nodes: Sequence[Node], clock: Callable[[], Tick]) -> list[Tick]:
    """The time before the first call, and after each. `nodes` names the call that fails."""
    ticks = [clock()]
    try:
        for call in calls:
            call()
            ticks.append(clock())
    except Exception as error:
        raise kernel_error(nodes[len(ticks) - 1], error) from error
    return ticks
