"""Watching a pipeline from the side, to learn the origin of each kernel call that it ends with."""

import contextlib
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator

import tvm
from tvm import relax

from debugexec._base import cause, counted
from debugexec._build.foreign import Expr, IRModule, PassInfo, RelaxFunction
from debugexec._build.importers.source import Imported
from debugexec._build.names import align, origins
from debugexec._build.names.dataflow import Flow, Step, callee_name, read_flows
from debugexec._build.signature import relax_functions
from debugexec._runtime.relax.sites import flatten
from debugexec._types import Site

_FUSES = {"FuseOps", "FuseOpsByPattern"}
_DROPS_NAMES = "CallTIRRewrite"
# After these a variable keeps its name, but not the order of its elements.
_CHANGES_LAYOUT = {"ConvertLayout", "AlterOpImpl"}
_NOT_KERNELS = ("vm.builtin.", "runtime.", "shape_func", "compute_symbolic_expr")


class NameTracker:
    """Compile `module` inside `watching()`, then ask for `sites`. A failure here never fails the build."""

    def __init__(self, imported: Imported) -> None:
        self.module = imported.module
        self.note = imported.names_note
        self.saw_fusion = False
        self._flows: dict[str, Flow] = {}
        self._layers: list[tuple[str, str]] = []
        self._tags: set[str] = set()
        self._before_fusion: set[str] = set()
        self._layout_kept = True
        self._finished = False
        with self._guard():
            self._start(imported)

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        """Gives up the names and says why. It catches everything, as IR of an unknown form can fail in any way."""
        try:
            yield
        except Exception as error:
            self._flows = {}
            self.note = self.note or f"Layers could not be followed through this TVM's passes ({cause(error)})."

    def _start(self, imported: Imported) -> None:
        source, self._layers = origins.trace_source(imported)
        module, self._tags = origins.tag_bindings(imported.module)
        self._flows = read_flows(module)
        for name, flow in self._flows.items():
            for before, after in zip(source[name].steps, flow.steps, strict=True):
                if before.callee != after.callee:
                    raise ValueError(f"{before.callee} became {after.callee}")
                align.copy_origin(before, after)
        self.module = module

    def watching(self) -> contextlib.AbstractContextManager[object]:
        """The caller's pass context, plus an instrument."""
        tracker = weakref.proxy(self)  # TVM never frees an instrument, and the tracker holds the weights.

        @tvm.instrument.pass_instrument
        class Watcher:
            def run_before_pass(self, module: IRModule, info: PassInfo) -> None:
                tracker._before(module, str(info.name))

            def run_after_pass(self, module: IRModule, info: PassInfo) -> None:
                tracker._after(module, str(info.name))

        current = tvm.transform.PassContext.current()
        return tvm.transform.PassContext(
            opt_level=current.opt_level,
            required_pass=list(current.required_pass),
            disabled_pass=list(current.disabled_pass),
            instruments=[*current.instruments, Watcher()],  # type: ignore[list-item, unused-ignore]
            config=dict(current.config),
        )

    def _before(self, module: IRModule, name: str) -> None:
        self.saw_fusion |= name in _FUSES
        self._layout_kept &= name not in _CHANGES_LAYOUT
        if self._finished or (name not in _FUSES and name != _DROPS_NAMES):
            return
        with self._guard():
            self._before_fusion = set(relax_functions(module))
            flows = read_flows(module)
            for function in flows.keys() & self._flows.keys():
                align.carry_by_name(self._flows[function], flows[function], self._tags)
            self._flows, self._finished = flows, name == _DROPS_NAMES

    def _after(self, module: IRModule, name: str) -> None:
        if name in _FUSES and not self._finished:
            with self._guard():
                flows = read_flows(module, known=self._before_fusion)
                for function, flow in flows.items():
                    align.carry_through_fusion(self._flows.get(function, Flow()), flow)
                self._flows = flows

    def sites(self, lowered: IRModule) -> dict[str, tuple[Site, ...]]:
        """The statements of the module that code generation takes."""
        if not self._finished:
            self._flows = {}
            self.note = self.note or (
                "The pipeline's passes could not be watched: it may open a PassContext of its own, "
                "or the module was lowered already."
            )
        described = {}
        with self._guard():
            kernels = {str(name.name_hint) for name in lowered.functions} - relax_functions(lowered).keys()
            for name, function in relax_functions(lowered).items():
                described[name] = self._describe(function, self._flows.get(name, Flow()), kernels)
        unnamed = sum(not site.layers for sites in described.values() for site in flatten(sites))
        if unnamed and not self.note:
            self.note = f"{counted(unnamed, 'kernel call')} could not be traced to a source layer."
        return described

    def _describe(self, function: RelaxFunction, flow: Flow, kernels: set[str]) -> tuple[Site, ...]:
        skeleton = _statements(function.body, kernels)
        counts = Counter(site.kernel for site in flatten(skeleton))
        steps: dict[str, list[Step]] = defaultdict(list)
        for step in reversed(flow.steps):
            steps[step.callee].append(step)
        # The last passes keep the order of calls. If one added or dropped a call, pairing is a guess.
        paired = {callee: calls for callee, calls in steps.items() if len(calls) == counts[callee]}

        def fill(site: Site) -> Site:
            if site.kernel is None:
                return Site(then=tuple(map(fill, site.then)), otherwise=tuple(map(fill, site.otherwise)))
            return self._site(paired[site.kernel].pop()) if site.kernel in paired else site

        return tuple(map(fill, skeleton))

    def _site(self, step: Step) -> Site:
        layers = [self._layers[position] for position in sorted(step.layers)]
        return Site(
            kernel=step.callee,
            layers=tuple(name for name, _ in layers),
            ops=tuple(op for _, op in layers),
            values=tuple(step.values.get(i) if self._layout_kept else None for i in range(step.outputs)),
            in_place=step.in_place,
        )


def _statements(body: Expr, kernels: set[str]) -> tuple[Site, ...]:
    sites = []
    for block in body.blocks:
        for binding in block.bindings:
            value = binding.value
            if isinstance(value, relax.If):
                then, otherwise = (_statements(arm, kernels) for arm in (value.true_branch, value.false_branch))
                sites.append(Site(then=then, otherwise=otherwise))
            elif isinstance(value, relax.Call):
                name = callee_name(value.op)
                if (name in kernels or isinstance(value.op, relax.ExternFunc)) and not name.startswith(_NOT_KERNELS):
                    sites.append(Site(kernel=name))
    return tuple(sites)
