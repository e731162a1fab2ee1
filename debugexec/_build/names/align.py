"""Carrying origins from one snapshot of a function to the next.

Variable names survive most passes, so a tagged name identifies a value. They don't survive fusion, which
also merges equal functions; there the two dataflow graphs are matched from the results backwards.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable

from debugexec._build.names.dataflow import Flow, Output, Step, Value, leaves


def copy_origin(old: Step, new: Step) -> None:
    new.layers, new.values = old.layers, dict(old.values)


def carry_by_name(old: Flow, new: Flow, tags: Container[str]) -> None:
    """Carries origins across passes that rewrite calls one by one."""
    for before, after in _same_calls(old.steps, new.steps):
        copy_origin(before, after)
    tagged = {binding.name: binding.value for binding in old.bindings if binding.name in tags}
    survivors = set()
    for binding in new.bindings:
        for was, now in zip(leaves(tagged.get(binding.name)), leaves(binding.value), strict=False):
            if not isinstance(was, Output):
                continue
            survivors.add(was.step)
            if isinstance(now, Output):
                now.step.layers = now.step.layers or was.step.layers
                if was.index in was.step.values:
                    now.step.values.setdefault(now.index, was.step.values[was.index])
    # Where a pass replaced a layer by new calls, those could be taken for internals of the next layer.
    doubtful = {
        step.layers
        for step in old.steps
        if any(producer not in survivors and not producer.constant for producer in step.producers())
    }
    name_internals(new, doubtful)


def name_internals(flow: Flow, doubtful: Container[frozenset[int]] = ()) -> None:
    """Gives a call with no origin to the layer that reads its result, if only one does."""
    readers: dict[Step, set[frozenset[int]]] = defaultdict(set)
    for leaf in leaves(flow.result):
        if isinstance(leaf, Output):
            readers[leaf.step].add(frozenset())
    for step in reversed(flow.steps):
        if not step.layers and len(readers[step]) == 1:
            (layers,) = readers[step]
            step.layers = frozenset() if layers in doubtful else layers
        if step.layers or readers[step]:  # A dead call says nothing about its operands.
            for producer in step.producers():
                readers[producer].add(step.layers)


def carry_through_fusion(old: Flow, new: Flow) -> None:
    pending: list[tuple[Value, Value]] = [(old.result, new.result)]
    matched: set[Step] = set()

    def match(before: Step, after: Step) -> None:
        if after not in matched and before.callee == after.callee:
            matched.add(after)
            copy_origin(before, after)
            pending.append((before.args, after.args))

    for before, after in _same_calls(old.steps, new.steps):
        match(before, after)
    while pending:
        was, now = pending.pop()
        if isinstance(was, tuple) and isinstance(now, tuple) and len(was) == len(now):
            pending.extend(zip(was, now, strict=True))
        elif isinstance(was, Output) and isinstance(now, Output) and was.index == now.index:
            match(was.step, now.step)
    _collapse_fused_calls(new)


def _collapse_fused_calls(flow: Flow) -> None:
    """Makes each fused call one step, with the origins of its body."""
    outside: dict[Value, Value] = {}

    def seen_from_outside(value: Value) -> Value:
        return tuple(map(seen_from_outside, value)) if isinstance(value, tuple) else outside.get(value, value)

    for step in flow.steps:
        step.args = tuple(map(seen_from_outside, step.args))
        body = set(step.inner)
        step.layers = step.layers.union(*(part.layers for part in step.inner))
        for index, export in enumerate(step.exports):
            if isinstance(export, Output) and export.step in body:
                outside[export] = Output(step, index)
                if export.index in export.step.values:
                    step.values[index] = export.step.values[export.index]
        step.inner, step.exports = [], ()
    flow.bindings = [binding._replace(value=seen_from_outside(binding.value)) for binding in flow.bindings]
    flow.result = seen_from_outside(flow.result)


def _same_calls(old: Iterable[Step], new: Iterable[Step]) -> list[tuple[Step, Step]]:
    """The calls that have the same callee and variable name on both sides, and share them with no other."""
    before, after = _unique(old), _unique(new)
    return [(before[key], step) for key, step in after.items() if key in before]


def _unique(steps: Iterable[Step]) -> dict[tuple[str, str], Step]:
    keyed = [((step.callee, step.name), step) for step in steps]
    counts = Counter(key for key, _ in keyed)
    return {key: step for key, step in keyed if counts[key] == 1}
