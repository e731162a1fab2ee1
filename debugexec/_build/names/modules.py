"""Module paths as layer names, from the weights that each call reads and the module that emitted it."""

from collections.abc import Mapping, Sequence

from debugexec._build.foreign import identity
from debugexec._build.names.dataflow import Flow, Output, Step, Value, Weight, leaves
from debugexec._types.build_info import MODULE_MARK

Paths = tuple[str, ...]


def has_weights(parameters: Sequence[Value]) -> bool:
    return any(isinstance(leaf, Weight) for leaf in leaves(tuple(parameters)))


def operator_label(callee: str) -> str:
    return callee.removeprefix("relax.").removeprefix("vm.builtin.") + MODULE_MARK


def paths_of_calls(flow: Flow, scopes: Mapping[int, str] | None = None) -> list[Paths]:
    """The modules of each call. Without `scopes`, a call that reads no weight is placed by its neighbours."""
    owners = _weight_owners(flow.steps)
    around = _between_weights(owners) if scopes is None else _scopes_of(flow.steps, scopes)
    paths = []
    for own, scope in zip(owners, around, strict=True):
        # A module may borrow the weight of another, as a head that is tied to the embedding does.
        is_inside = not scope or any(f"{owner}.".startswith(f"{scope}.") for owner in own)
        paths.append(own if is_inside else (scope, *own))
    return paths


def _weight_owners(steps: Sequence[Step]) -> list[Paths]:
    """A call that reads only weights, to transpose or dequantize them, passes their owners on to its readers."""
    prepared: dict[Step, Paths] = {}
    owners = []
    for step in steps:
        found: list[str] = []
        reads_data = False
        for leaf in leaves(step.args):
            if isinstance(leaf, Weight):
                found.append(leaf.name.rpartition(".")[0] or leaf.name)
            elif isinstance(leaf, Output) and leaf.step in prepared:
                found += prepared[leaf.step]
            else:
                reads_data |= leaf is not None
        owners.append(tuple(dict.fromkeys(found)))
        if not reads_data:
            prepared[step] = owners[-1]
    return owners


def _scopes_of(steps: Sequence[Step], scopes: Mapping[int, str]) -> list[str]:
    """The operands of a nested expression get variables of their own, just before the one that was emitted."""
    found = [""]
    for step in reversed(steps):
        found.append(scopes.get(identity(step.variable), found[-1]))
    return found[:0:-1]


def _between_weights(owners: Sequence[Paths]) -> list[str]:
    """For each call that reads no weight, the module that holds the weights read just before and just after it."""
    earlier, later = _last_seen(owners), _last_seen(owners[::-1])[::-1]
    return [
        _enclosing(before[-1], after[0]) if before and after and not own else ""
        for own, before, after in zip(owners, earlier, later, strict=True)
    ]


def _last_seen(owners: Sequence[Paths]) -> list[Paths]:
    last: Paths = ()
    return [last := own or last for own in owners]


def _enclosing(before: str, after: str) -> str:
    first, second = before.split("."), after.split(".")
    shared = next((i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), len(first))
    shared = min(shared, len(second))
    # What follows a numbered block's last weight, such as its residual sum, still belongs to that block.
    block_end = next((i + 1 for i in range(shared, len(first)) if first[i].isdigit()), shared)
    return ".".join(first[:block_end])
