"""Profiles a generation loop of our own: which layer each token's time goes to, and how that grows with the context."""

import argparse
from pathlib import Path

import numpy as np
import tvm
from tvm import relax
from tvm.relax.frontend import nn

import debugexec

VOCABULARY, WIDTH = 256, 128


class Attention(nn.Module):
    def __init__(self):
        self.q_proj, self.k_proj, self.v_proj = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))

    def forward(self, x, context):
        scores = nn.matmul(self.q_proj(x), nn.permute_dims(self.k_proj(context))) * WIDTH**-0.5
        return nn.matmul(nn.softmax(scores), self.v_proj(context))


class Generator(nn.Module):
    """It keeps no KV cache, so each token costs more than the last."""

    def __init__(self):
        self.embed_tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.attention = Attention()
        self.lm_head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def embed(self, tokens):
        return self.embed_tokens(tokens)

    def decode(self, x, context):
        return self.lm_head(x + self.attention(x, context))

    def get_default_spec(self):
        packed = {"$": {"param_mode": "packed", "effect_mode": "none"}}
        x, context = (nn.spec.Tensor([length, WIDTH], "float32") for length in (1, "length"))
        methods = {
            "embed": {"tokens": nn.spec.Tensor(["length"], "int32"), **packed},
            "decode": {"x": x, "context": context, **packed},
        }
        return nn.spec.ModuleSpec.from_raw(methods, self)


def generate(vm, weights, count: int, timeline: debugexec.Timeline) -> list[int]:
    """An ordinary loop on a stock VM. The span is optional, and shows in the trace."""
    tokens, random = [1, 17, 42], np.random.default_rng(0)
    for _ in range(count):
        x, context = (vm["embed"](tvm.runtime.tensor(np.int32(ids)), weights) for ids in (tokens[-1:], tokens))
        logits = vm["decode"](x, context, weights).numpy()[0]
        with timeline.span("sample"):
            tokens.append(int(np.argmax(logits + random.gumbel(size=VOCABULARY))))
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("profile_generation_out"), help="default: %(default)s")
    parser.add_argument("--small", action="store_true", help="fewer tokens, for a quick run")
    args = parser.parse_args()

    model, random = Generator(), np.random.default_rng(0)
    arrays = [random.normal(0, 0.1, [int(n) for n in each.shape]) for _, each in model.named_parameters()]
    weights = tvm.runtime.convert([tvm.runtime.tensor(array.astype("float32")) for array in arrays])
    vm = relax.VirtualMachine(debugexec.build(model)[1], tvm.cpu())

    with debugexec.attach(vm, args.out, watch=True, capture="decode:7") as folder:
        generate(vm, weights, 24 if args.small else 200, debugexec.Timeline())

    report = debugexec.report.summarize(folder, entry="decode")
    print(report.table())
    eighth = debugexec.open_dump(folder, call="decode:7")
    print(f"\nThe likeliest eighth token was {eighth.tensor(eighth.nodes[-1].index).argmax()}.")
    page, trace = args.out / "report.html", args.out / "trace.json"
    page.write_text(report.html(), encoding="utf-8")
    trace.write_text(report.trace())
    print(f"Wrote {folder}, {page} and {trace}, which opens in Perfetto.")


if __name__ == "__main__":
    main()
