"""Random graphs: every dumped tensor equals NumPy's, through both executors."""

import tempfile

import numpy as np
import tvm
from hypothesis import given, settings
from hypothesis import strategies as st
from support.graphs import NUMPY, Graph, kernels, values
from support.relax_models import module, unfused, var
from tvm import relax, te

from debugexec import graph_executor

ARITY = {"add_one": 1, "twice": 1, "add": 2, "multiply": 2, "two_results": 1}


@st.composite
def programs(draw):
    """Steps of `(kernel, arguments)`, where an argument counts the values made so far; 0 is the input."""
    steps, count = [], 1
    for kernel in draw(st.lists(st.sampled_from(sorted(ARITY)), min_size=1, max_size=10)):
        steps.append((kernel, [draw(st.integers(0, count - 1)) for _ in range(ARITY[kernel])]))
        count += 2 if kernel == "two_results" else 1
    return steps


def as_graph_json(steps):
    """Each buffer is reused as soon as its last reader has run."""
    graph, free, storage_of = Graph(2, 3), [], {}
    references = [graph.input("x")]
    last_read = {argument: position for position, (_, arguments) in enumerate(steps) for argument in arguments}
    for position, (kernel, arguments) in enumerate(steps):
        made = range(len(references), len(references) + (2 if kernel == "two_results" else 1))
        storage_of |= {value: free.pop() if free else value for value in made}
        node, _ = graph.call(kernel, *(references[a] for a in arguments), storage=[storage_of[v] for v in made])
        references += [(node, output) for output in range(len(made))]
        free += [storage_of[a] for a in set(arguments) if a and last_read[a] == position]
    return graph.json(), kernels(2, 3)


def as_relax(steps):
    def two_results(x):
        return te.compute(x.shape, lambda *i: x[i] * 0.5), te.compute(x.shape, lambda *i: x[i] - 3.0)

    def body(builder, x):
        known = [x]
        for kernel, arguments in steps:
            first, *rest = (known[argument] for argument in arguments)
            if kernel == "two_results":
                pair = builder.emit_te(two_results, first)
                known += [builder.emit(pair[0]), builder.emit(pair[1])]
                continue
            second = rest[0] if rest else relax.const(1 if kernel == "add_one" else 2, "float32")
            known.append(builder.emit((relax.op.add if "add" in kernel else relax.op.multiply)(first, second)))
        read = {argument for _, arguments in steps for argument in arguments}
        return tuple(value for position, value in enumerate(known) if position not in read)

    return None, unfused(module([var("x", (2, 3))], body))


@settings(max_examples=20)
@given(programs(), st.sampled_from(["isolated", "graph"]))
def test_dumped_tensors_equal_numpys(steps, timing):
    for form in (as_graph_json, as_relax):
        with tempfile.TemporaryDirectory() as root:
            m = graph_executor.create(*form(steps), tvm.cpu(), root, number=2, min_repeat_ms=0, timing=timing)
            for seed in (0, 1):
                expected = [values(2, 3, seed=seed)]
                dump = m.profile(x=expected[0]).dump
                for kernel, arguments in steps:
                    expected += NUMPY[kernel](*(expected[argument] for argument in arguments))
                found = [dump.tensor(node.index, i) for node in dump.nodes for i in range(len(node.outputs))]
                np.testing.assert_array_equal(found, expected[1:])
