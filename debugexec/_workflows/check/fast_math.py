"""Outputs that pass for rounding, but that the target's fast-math options move beyond tolerance."""

from collections.abc import Sequence
from dataclasses import replace

from debugexec._analysis.numerics.divergence import Divergence
from debugexec._build.targets import parse_target
from debugexec._workflows.check.outputs import Output
from debugexec._workflows.check.pieces import PieceCompiler, Recipe
from debugexec._workflows.check.references.run import Reference
from debugexec._workflows.check.rounding import Judge


def divergence(beyond: Sequence[Output], reference: Reference, judge: Judge, recipe: Recipe) -> Divergence | None:
    """Of the first output that is within tolerance once those options are off, which it marks as diverged.

    A run in higher precision excuses such an output, though a model may depend on its rounding, as `(x + c) - c` does.
    """
    target = dict(parse_target(recipe.options.target or "llvm").export())
    strict = {name: value for name, value in target.items() if not (name.startswith("fast-math") and value)}
    candidates = [output for output in beyond if reference.has_tensor(output.tensor)]
    if len(strict) == len(target) or not recipe.is_exact or not candidates:
        return None
    compiler = PieceCompiler(reference, replace(recipe, options=replace(recipe.options, target=strict)))
    piece = compiler.compile_whole([output.tensor for output in candidates])
    for output in candidates:
        if piece and judge.measure(piece.actual[output.tensor], output.expected).agrees:
            output.status = "diverged"
            explanation = "The values may be nearer to exact arithmetic, but they are not those that the model defines."
            found = output.divergence(reference, "it is within tolerance only without fast-math", explanation)
            return replace(found, cause="precision")
    return None
