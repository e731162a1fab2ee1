"""Two CPU schedules that need no tuning. Neither changes the order in which a sum is taken."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import tvm
from tvm import s_tir

from debugexec._frontends.loop_nests import REDUCTION_AXIS, is_product_sum, kind_of, read_nests

# Below these numbers of iterations, waking the other threads costs about what they save.
_PARALLEL_PRODUCTS = 1 << 18
_PARALLEL_ELEMENTS = 1 << 16
_ASSUMED_SYMBOLIC_EXTENT = 16
_ROW_PIECE = 64


def schedule_module(module: Any, parallel: bool) -> Any:
    result = module.clone()
    for name, function in module.functions_items():
        if isinstance(function, tvm.tirx.PrimFunc) and kind_of(function.body) == "SBlockRealize":
            nests = read_nests(function)
            if not nests.scheduled and not nests.opaque:
                result[name] = _schedule_kernel(function, parallel)
    return result


def _schedule_kernel(function: Any, parallel: bool) -> Any:
    schedule = s_tir.Schedule(tvm.IRModule({"main": function}), error_render_level="none")
    root = schedule.get_sblock(function.body.block.name_hint, func_name="main")
    for block in schedule.get_child_blocks(root):
        # A step that TVM refuses changes nothing, and each step is valid by itself.
        with contextlib.suppress(s_tir.ScheduleError):
            _schedule_block(schedule, block, parallel)
    return schedule.mod["main"]


def _schedule_block(schedule: Any, block: Any, parallel: bool) -> None:
    statement, loops = schedule.get(block), list(schedule.get_loops(block))
    if len(loops) != len(statement.iter_vars):
        return
    spatial, reducing = [], []
    for loop, axis in zip(loops, statement.iter_vars, strict=True):
        (reducing if int(axis.iter_type) == REDUCTION_AXIS else spatial).append(loop)
    work = math.prod(_extent(schedule, loop) for loop in loops)
    while spatial and _extent(schedule, spatial[-1]) == 1:
        spatial.pop()
    if not spatial:
        return
    *outer, row = spatial
    if not (reducing and is_product_sum(statement.body)):
        if parallel and work >= _PARALLEL_ELEMENTS:
            _spread(schedule, outer if _has_width(schedule, outer) else spatial)
        return
    parallel = parallel and work >= _PARALLEL_PRODUCTS
    if parallel and not _has_width(schedule, outer) and _extent(schedule, row) % _ROW_PIECE == 0:
        pieces, row = schedule.split(row, [None, _ROW_PIECE])
        outer.append(pieces)
    # With the row innermost LLVM can vectorise it, which it may not do to a sum of floats.
    schedule.reorder(*loops[len(spatial) :], row)
    if parallel and _has_width(schedule, outer):
        _spread(schedule, outer)
    schedule.decompose_reduction(block, loops[len(spatial)])


def _extent(schedule: Any, loop: Any) -> int:
    extent = schedule.get(loop).extent
    return int(extent.value) if kind_of(extent) == "IntImm" else _ASSUMED_SYMBOLIC_EXTENT


def _has_width(schedule: Any, loops: list[Any]) -> bool:
    return any(_extent(schedule, loop) > 1 for loop in loops)


def _spread(schedule: Any, loops: list[Any]) -> None:
    with contextlib.suppress(s_tir.ScheduleError):
        schedule.parallel(schedule.fuse(*loops))
