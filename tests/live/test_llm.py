"""A small Llama with a paged KV cache."""

import gc

import numpy as np
import pytest
import tvm
from support import tiny_llm
from support.live_runs import counts

import debugexec
from debugexec._dump.live import open_live

TOKENS = 12


@pytest.fixture(scope="module")
def expected():
    return tiny_llm.generate(*tiny_llm.load(), TOKENS)


def with_nan(vm, weights, name, place):
    arrays = [weight.numpy() for weight in weights]
    arrays[tiny_llm.weight_names(vm).index(name)][place] = np.nan
    return tvm.runtime.convert([tvm.runtime.tensor(array) for array in arrays])


def test_generation_is_unchanged_and_each_kernel_is_counted_once(expected, tmp_path):
    vm, weights = tiny_llm.load()
    with debugexec.attach(vm, tmp_path, watch=True):
        assert tiny_llm.generate(vm, weights, TOKENS).tobytes() == expected.tobytes()
    assert counts(tmp_path) == {"create_tir_paged_kv_cache": 1, "embed": TOKENS, "prefill": 1, "decode": TOKENS - 1}

    run = open_live(tmp_path)
    assert (run.index.watch.first_nan, run.index.watch.first_inf, run.index.notes) == (None, None, ())
    (route,) = run.entry("decode").routes
    dump, calls = run.dump(route), run.calls(route)
    read = {arg.name: node.layers for node in dump.nodes for arg in node.args if arg.role == "weight"}
    assert set(read) >= {name for name in tiny_llm.weight_names(vm) if "embed" not in name}
    assert all(name.removesuffix(".weight") in layers for name, layers in read.items() if "embed" not in name)

    nested = [(node, dump.nodes[parent]) for node, parent in zip(dump.nodes, route.parents, strict=True) if parent]
    assert sum("batch_decode" in node.kernel for node, _ in nested) == tiny_llm.CONFIG["num_hidden_layers"]
    assert all("attention" in parent.kernel and node.layers == parent.layers != () for node, parent in nested)
    outermost = calls.node_durations_us[:, [parent is None for parent in route.parents]].sum(axis=1)
    np.testing.assert_allclose(sum(dump.samples(node.index) for node in dump.nodes), outermost)
    assert (outermost < calls.durations_us).all()


def test_a_cache_outlives_the_block_and_its_vm(expected, tmp_path):
    vm, weights = tiny_llm.load()
    with debugexec.attach(vm, tmp_path):
        chat = tiny_llm.Chat(vm, weights, 64)
        logits = [chat.step("prefill", tiny_llm.llama.PROMPT)]
    logits.append(chat.step("decode", [logits[-1].argmax()]))
    chat.vm = vm = tiny_llm.load()[0]
    gc.collect()
    with debugexec.attach(vm, tmp_path):
        logits.append(chat.step("decode", [logits[-1].argmax()]))
    assert np.stack(logits).tobytes() == expected[:3].tobytes()
    assert any(open_live(tmp_path).entry("decode").routes[0].parents)


def test_an_inner_block_does_not_double_the_attentions_kernels(tmp_path):
    vm, weights = tiny_llm.load()
    with debugexec.attach(vm, tmp_path / "outer") as outer:
        tiny_llm.generate(vm, weights, 2)
        with debugexec.attach(vm, tmp_path / "inner"):
            tiny_llm.generate(vm, weights, 2)
    assert [route.calls for route in open_live(outer).entry("decode").routes] == [2]


def test_a_cache_from_before_is_timed_whole_and_said_to_be(tmp_path):
    vm, weights = tiny_llm.load()
    chat = tiny_llm.Chat(vm, weights, 64)
    with debugexec.attach(vm, tmp_path):
        chat.step("prefill", [1, 2])
    assert "before attaching" in open_live(tmp_path).index.notes[0]


def test_a_nan_in_a_weight_is_traced_to_its_layer(tmp_path):
    vm, weights = tiny_llm.load()
    name = "model.layers.1.mlp.down_proj"
    weights = with_nan(vm, weights, f"{name}.weight", (-1, -1))
    with debugexec.attach(vm, tmp_path, watch=True):
        tiny_llm.generate(vm, weights, 3)
    found = open_live(tmp_path).index.watch.first_nan
    assert (found.entry, found.call, found.came_from) == ("prefill", 0, (f"{name}.weight",))
    assert name in found.layers


def test_a_nan_at_a_late_token_is_traced_and_its_call_is_captured(method, tmp_path):
    vm, weights = tiny_llm.load()
    weights = with_nan(vm, weights, "model.embed_tokens.weight", (200, 5))
    with debugexec.attach(vm, tmp_path, capture="nan"):
        chat = tiny_llm.Chat(vm, weights, 256)
        for token in [*range(137), 200, 3]:
            chat.step("decode", [token])
    run = open_live(tmp_path)
    found, (capture,) = run.index.watch.first_nan, run.index.captures
    assert (found.entry, found.call) == (capture.entry, capture.call) == ("embed", 137)
    assert method == "instrument" or "model.embed_tokens" in found.layers
    assert np.flatnonzero(np.isnan(run.dump(capture).tensor(found.node))).tolist() == [5]


def test_captured_tokens_can_be_diffed(expected, tmp_path):
    vm, weights = tiny_llm.load()
    dumps = []
    for each in (weights, weights, with_nan(vm, weights, "model.norm.weight", 0)):
        with debugexec.attach(vm, tmp_path, capture="decode:2"):
            chat = tiny_llm.Chat(vm, each, 64)
            chat.step("prefill", tiny_llm.llama.PROMPT)
            for logits in expected[:4]:
                chat.step("decode", [logits.argmax()])
        run = open_live(tmp_path)
        dumps.append(run.dump(run.index.captures[0]))
    assert dumps[0].tensor(dumps[0].nodes[-1].index).tobytes() == expected[3].tobytes()
    assert debugexec.diff(dumps[0], dumps[1]).outcome == "agrees"
    assert "model.norm" in debugexec.diff(dumps[0], dumps[2]).first_divergence.layers
