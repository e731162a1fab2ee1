"""Passes that make TVM compile something wrong."""

import numpy as np
import tvm
import tvm_ffi
from tvm import relax


def offset(amount):
    return lambda call: relax.op.add(call, relax.const(amount, str(call.ty.dtype)))


def one_element(value):
    """Adds `value` to the last element alone."""

    def change(call):
        addend = np.zeros([int(size) for size in call.ty.shape], str(call.ty.dtype))
        addend.flat[-1] = value
        return relax.op.add(call, relax.const(addend, addend.dtype.name))

    return change


def rewritten(module, name, change, only=None):
    """Applies `change` to the module's calls of `relax.<name>`, or `only` to the nth of them."""
    seen = []

    @relax.expr_functor.mutator
    class Planter(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.builder_.normalize(self.visit_expr_post_order(call))
            if getattr(call.op, "name", None) != f"relax.{name}":
                return call
            seen.append(call)
            return change(call) if only in (None, len(seen) - 1) else call

    module["main"] = Planter(module).visit_expr(module["main"])
    return module


def in_operator(name, change, only=None):
    """A pipeline that starts with `rewritten`."""

    def pipeline(module):
        module = relax.transform.DecomposeOpsForInference()(rewritten(module, name, change, only))
        return relax.get_default_pipeline(tvm.target.Target("llvm"))(module)

    return pipeline


def in_kernels(is_chosen, amount):
    """A schedule that adds `amount` to all that the kernels with a chosen name write to their last argument."""

    def schedule(module):
        for name, function in module.functions_items():
            if isinstance(function, tvm.tirx.PrimFunc) and is_chosen(name.name_hint):
                module[name] = _with_offset(function, amount)
        return module

    return schedule


def _with_offset(function, amount):
    last = function.params[-1]
    output = getattr(function, "buffer_map", {}).get(last, last)

    def change(store):
        if not store.buffer.same_as(output):
            return store
        return tvm.tirx.BufferStore(store.buffer, store.value + amount, store.indices)

    return function.with_body(tvm_ffi.structural_map(function.body, (tvm.tirx.BufferStore, change)))


def in_outputs(change):
    """A pipeline in which the model returns `change(outputs, parameters)`. Both are lists of expressions."""

    def pipeline(module):
        main, builder = module["main"], relax.BlockBuilder()
        with builder.function("main", main.params, attrs=dict(main.attrs or {})):
            with builder.dataflow():
                for block in main.body.blocks:
                    for binding in block.bindings:
                        builder.emit_normalized(binding)
                result = builder.lookup_binding(main.body.body)
                outputs = list(result.fields) if isinstance(result, relax.Tuple) else [main.body.body]
                changed = builder.emit_output(relax.Tuple(change(outputs, list(main.params))))
            builder.emit_func_output(changed)
        module["main"] = builder.get()["main"]
        module = relax.transform.DeadCodeElimination()(module)
        return relax.get_default_pipeline(tvm.target.Target("llvm"))(module)

    return pipeline


def scaled(factor):
    return lambda call: relax.op.multiply(call, relax.const(factor, str(call.ty.dtype)))
