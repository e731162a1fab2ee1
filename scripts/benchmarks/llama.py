"""Builds a Llama with TVM alone, and generates tokens with it on a stock VM.

    python llama.py                                       # a tiny model with random weights
    python llama.py FOLDER --library llama.so --tokens 32 # config.json and model.safetensors

It is an ordinary user's script, for `debugexec run` and the benchmarks to observe. The library follows MLC-LLM's
conventions: a paged KV cache, packed weights, and their names in `_metadata`.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import tvm
from tvm import relax
from tvm.relax.frontend import nn
from tvm.relax.frontend.nn.llm import kv_cache
from tvm_ffi import Shape

TINY = {
    "vocab_size": 256,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10_000,
    "tie_word_embeddings": False,
}
PROMPT = (1, 30, 77, 140, 9)
PAGE_SIZE = 16


def head_size(config):
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def rms_norm(config):
    return nn.RMSNorm(config["hidden_size"], axes=-1, epsilon=config["rms_norm_eps"], bias=False)


class SelfAttention(nn.Module):
    def __init__(self, config, index):
        self.index, self.heads, self.size = index, config["num_attention_heads"], head_size(config)
        rows = (self.heads + 2 * config["num_key_value_heads"]) * self.size
        self.qkv_proj = nn.Linear(config["hidden_size"], rows, bias=False)
        self.o_proj = nn.Linear(self.heads * self.size, config["hidden_size"], bias=False)

    def forward(self, hidden, cache):
        projected = self.qkv_proj(hidden)
        batch, length, rows = projected.shape
        by_head = nn.reshape(projected, (batch, length, rows // self.size, self.size))
        attended = cache.attention_with_fused_qkv(self.index, by_head, self.heads, sm_scale=self.size**-0.5)
        return self.o_proj(nn.reshape(attended, (batch, length, self.heads * self.size)))


class FeedForward(nn.Module):
    def __init__(self, config):
        outer, inner = config["hidden_size"], config["intermediate_size"]
        self.gate_proj, self.up_proj = (nn.Linear(outer, inner, bias=False) for _ in range(2))
        self.down_proj = nn.Linear(inner, outer, bias=False)

    def forward(self, hidden):
        gate = nn.silu(self.gate_proj(hidden))
        return self.down_proj(gate * self.up_proj(hidden))


class DecoderLayer(nn.Module):
    def __init__(self, config, index):
        self.self_attn, self.mlp = SelfAttention(config, index), FeedForward(config)
        self.input_layernorm, self.post_attention_layernorm = rms_norm(config), rms_norm(config)

    def forward(self, hidden, cache):
        attended = hidden + self.self_attn(self.input_layernorm(hidden), cache)
        return attended + self.mlp(self.post_attention_layernorm(attended))


class Decoder(nn.Module):
    def __init__(self, config):
        self.embed_tokens = nn.Embedding(config["vocab_size"], config["hidden_size"])
        self.layers = nn.ModuleList([DecoderLayer(config, index) for index in range(config["num_hidden_layers"])])
        self.norm = rms_norm(config)

    def forward(self, hidden, cache):
        for layer in self.layers:
            hidden = layer(hidden, cache)
        return self.norm(hidden)


class Llama(nn.Module):
    def __init__(self, config, target):
        self.config, self.target = config, target
        self.model = Decoder(config)
        self.lm_head = nn.Linear(config["hidden_size"], config["vocab_size"], bias=False)

    def embed(self, tokens):
        return nn.unsqueeze(self.model.embed_tokens(tokens), 0)

    def prefill(self, hidden, cache):
        def final_row(rows):
            return tvm.te.compute((1, 1, rows.shape[2]), lambda i, j, k: rows[i, rows.shape[1] - 1, k])

        return self.lm_head(nn.tensor_expr_op(final_row, "final_row", [self.model(hidden, cache)])), cache

    def decode(self, hidden, cache):
        return self.lm_head(self.model(hidden, cache)), cache

    def create_tir_paged_kv_cache(self, batch, capacity, chunk, page, window):
        config, size = self.config, head_size(self.config)
        return kv_cache.TIRPagedKVCache(
            attn_kind="mha",
            max_batch_size=batch,
            max_total_seq_len=capacity,
            prefill_chunk_size=chunk,
            page_size=page,
            support_sliding_window=window,
            layer_partition=relax.ShapeExpr([0, config["num_hidden_layers"]]),
            **{key: config[key] for key in ("num_hidden_layers", "num_attention_heads", "num_key_value_heads")},
            **dict.fromkeys(("qk_head_dim", "v_head_dim", "rotary_dim"), size),
            **dict.fromkeys(("mla_original_qk_head_dim", "mla_original_v_head_dim"), 0),
            rope_mode=kv_cache.RopeMode.NORMAL,
            rope_theta=config["rope_theta"],
            rope_scale=1,
            rope_scaling=config.get("rope_scaling") or {},
            rope_ext_factors=tvm.tirx.IntImm("int64", 0),
            enable_disaggregation=False,
            dtype="float32",
            target=self.target,
        )

    def get_default_spec(self):
        packed = {"$": {"param_mode": "packed", "effect_mode": "none"}}
        cache = nn.spec.Object(object_type=kv_cache.PagedKVCache)
        steps = {
            name: {"hidden": nn.spec.Tensor([1, length, self.config["hidden_size"]], "float32"), "cache": cache}
            | packed
            for name, length in (("prefill", "length"), ("decode", 1))
        }
        sizes = dict.fromkeys(("batch", "capacity", "chunk", "page", "window"), int)
        return steps | {
            "embed": {"tokens": nn.spec.Tensor(["length"], "int32")} | packed,
            "create_tir_paged_kv_cache": sizes | {"$": {"param_mode": "none", "effect_mode": "none"}},
        }


def build(config, target="llvm"):
    target = tvm.target.Target(target)
    model = Llama(config, target)
    module, weights = model.export_tvm(model.get_default_spec())
    listed = [{"name": name, "shape": list(map(int, each.shape)), "dtype": "float32"} for name, each in weights]
    builder = relax.BlockBuilder(module)
    with builder.function("_metadata", []):
        text = getattr(relax, "StringImm", None) or tvm.ir.StringImm  # where TVM 0.26 and 0.27 have it
        builder.emit_func_output(text(json.dumps({"params": listed})))
    module = relax.transform.FuseTransposeMatmul()(builder.get())
    return tvm.compile(module, target, relax_pipeline=relax.get_default_pipeline(target))


def read_safetensors(path):
    """A function from a tensor's name to its values, as float32."""
    data = np.memmap(path, "uint8", "r")
    start = 8 + int(data[:8].view("<u8")[0])
    header = json.loads(bytes(data[8:start]))

    def read(name):
        entry = header[name]
        raw = data[start:][slice(*entry["data_offsets"])]
        if entry["dtype"] == "BF16":  # the upper half of a float32
            return (raw.view("<u2").astype("uint32") << 16).view("float32").reshape(entry["shape"])
        return raw.view({"F16": "<f2", "F32": "<f4"}[entry["dtype"]]).astype("float32").reshape(entry["shape"])

    return read


def stored_weights(folder, config, listed):
    read = read_safetensors(folder / "model.safetensors")
    for name in (entry["name"] for entry in listed):
        if ".qkv_proj." in name:
            yield np.concatenate([read(name.replace("qkv_proj", f"{part}_proj")) for part in "qkv"])
        elif name == "lm_head.weight" and config.get("tie_word_embeddings"):
            yield read("model.embed_tokens.weight")
        else:
            yield read(name)


def random_weights(listed):
    rng = np.random.default_rng(0)
    for shape in (entry["shape"] for entry in listed):
        is_scale = len(shape) == 1
        yield (rng.uniform(0.8, 1.2, shape) if is_scale else rng.normal(0, shape[1] ** -0.5, shape)).astype("float32")


def load(folder=None, library=None, target="llvm"):
    """A stock VM and the packed weights. The library is built unless it exists, and saved if it has a path."""
    config = json.loads((folder / "config.json").read_text()) if folder else TINY
    if library and not library.exists():
        build(config, target).export_library(str(library))
    executable = tvm.runtime.load_module(str(library.resolve())) if library else build(config, target)
    vm = relax.VirtualMachine(executable, tvm.cpu())
    listed = json.loads(vm["_metadata"]())["params"]
    arrays = stored_weights(folder, config, listed) if folder else random_weights(listed)
    return vm, tvm.runtime.convert([tvm.runtime.tensor(array) for array in arrays])


class Chat:
    """One sequence in a cache of its own."""

    def __init__(self, vm, weights, capacity):
        self.vm, self.weights = vm, weights
        self.begin, self.end, add = (
            tvm.get_global_func(f"vm.builtin.kv_state_{name}")
            for name in ("begin_forward", "end_forward", "add_sequence")
        )
        sizes = (1, capacity, capacity, PAGE_SIZE, 0)
        self.cache = vm["create_tir_paged_kv_cache"](*(Shape([size]) for size in sizes))
        add(self.cache, 0)

    def step(self, function, tokens):
        """Appends the tokens with "prefill" or "decode", and returns the logits of the next."""
        hidden = self.vm["embed"](tvm.runtime.tensor(np.asarray(tokens, "int32")), self.weights)
        self.begin(self.cache, Shape([0]), Shape([len(tokens)]))
        logits = self.vm[function](hidden, self.cache, self.weights)[0]
        self.end(self.cache)
        return logits.numpy().ravel()


def generate(vm, weights, count, prompt=PROMPT):
    """The logits of `count` greedy tokens: one prefill, and a decode for each further token."""
    chat = Chat(vm, weights, len(prompt) + count)
    logits = [chat.step("prefill", prompt)]
    for _ in range(count - 1):
        logits.append(chat.step("decode", [logits[-1].argmax()]))
    return np.stack(logits)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, help="holds config.json and model.safetensors")
    parser.add_argument("--library", type=Path, help="use this library, or build it if it does not exist")
    parser.add_argument("--target", default="llvm")
    parser.add_argument("--tokens", type=int, default=16, help="how many to generate")
    parser.add_argument("--prompt", type=int, nargs="+", default=PROMPT, metavar="ID")
    parser.add_argument("--logits", type=Path, help="save the logits to this .npy file")
    args = parser.parse_args()
    vm, weights = load(args.folder, args.library, args.target)
    started = time.perf_counter()
    logits = generate(vm, weights, args.tokens, args.prompt)
    print("Tokens:", *logits.argmax(axis=1))
    print(f"{args.tokens} tokens in {time.perf_counter() - started:.2f} s")
    if args.logits:
        np.save(args.logits, logits)


if __name__ == "__main__":
    main()
