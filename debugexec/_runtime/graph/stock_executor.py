"""Classic TVM's own graph executor, which gives the end-to-end time."""

import json
from collections.abc import Mapping, Sequence

from debugexec._base.messages import cause, warn
from debugexec._dump.classic.graph import ClassicGraph
from debugexec._runtime import compat
from debugexec._runtime.compat import Device, Module, Tensor


def create(
    graph: ClassicGraph, module: Module, devices: Sequence[Device], storages: Mapping[int, Tensor] | None = None
) -> Module | None:
    """On a local device it can use `storages`, by storage id, and then allocates nothing. None where there is none."""
    make = compat.GRAPH_EXECUTOR and compat.function_on(devices[0], compat.GRAPH_EXECUTOR)
    if not make:
        return None
    # The hook is meant for weights linked into the library, but it is asked about every storage.
    lookup = [] if storages is None else [lambda _module, storage, *_: storages[storage]]
    places = [n for d in devices for n in (compat.device_kind(d), compat.device_index(d))]
    try:
        return make(json.dumps(graph.document, ensure_ascii=False), module, *lookup, *places)
    except Exception as error:
        warn(f"TVM's graph executor refuses this graph ({cause(error)}), so it gives no end-to-end time.")
        return None
