"""Folders as each era of TVM's debugger wrote them, made here from the formats' description. It needs no TVM."""

import json
import struct

import numpy as np

GRAPH, TRACE, TENSORS = "_tvmdbg_graph_dump.json", "_tvmdbg_execution_trace.json", "output_tensors.params"
ERAS = ("0.5", "0.7", "0.8", "0.19")

_GRID = np.arange(6, dtype="float32").reshape(2, 3)
# Name, kernel, the (node, output) that it reads, its outputs, and its microseconds.
NODES = [
    ("data", None, [], [_GRID], 0),
    ("p0", None, [], [np.array(2, "int64")], 0),
    ("fused_split_1", "fused_split", [(0, 0), (1, 0)], [_GRID[:1], _GRID[1:, :2]], 40.0),
    ("twin", "fused_negative", [(2, 0)], [-_GRID[:1]], 12.5),
    ("twin", "fused_negative", [(3, 0)], [_GRID[:1] + 7], 2.0),
    ("mask", "fused_greater", [(4, 0)], [np.array([[True, False, True]])], 5.5),
]


def params_file(tensors):
    data = struct.pack("<QQQ", 0xF7E58D4F05049CB7, 0, len(tensors))
    data += b"".join(struct.pack("<Q", len(key.encode())) + key.encode() for key in tensors)
    data += struct.pack("<Q", len(tensors))
    for array in tensors.values():
        code, bits = (1, 1) if array.dtype == bool else ("iuf".index(array.dtype.kind), array.itemsize * 8)
        data += struct.pack("<QQiiiBBH", 0xDD5E40F096B4A13F, 0, 1, 0, array.ndim, code, bits, 1)
        data += struct.pack(f"<{array.ndim + 1}q", *array.shape, array.nbytes) + array.tobytes()
    return data


def _graph(nodes, era):
    listed = []
    for name, kernel, reads, arrays, _ in nodes:
        attrs = {"func_name": kernel, "num_inputs": str(len(reads)), "num_outputs": str(len(arrays))} if kernel else {}
        if era == "0.5":
            node = {"op": "tvm_op" if kernel else "null", "inputs": [[*read, 0] for read in reads]}
        else:
            attrs["T"] = f"type: {arrays[0].dtype}"
            node = {"op": kernel or "param", "inputs": [nodes[i][0] for i, _ in reads], "shape": arrays[0].shape}
        listed.append({**node, "name": name, **({"attrs": attrs} if attrs else {})})
    arrays = [array for node in nodes for array in node[3]]
    document = {
        "nodes": listed,
        "arg_nodes": [index for index, node in enumerate(nodes) if node[1] is None],
        "heads": [[len(nodes) - 1, 0, 0]],
        "attrs": {
            "dltype": ["list_str", [array.dtype.name.replace("bool", "uint1") for array in arrays]],
            "shape": ["list_shape", [array.shape for array in arrays]],
            "storage_id": ["list_int", list(range(len(arrays)))],
        },
    }
    return json.dumps(json.dumps(document)) if era == "0.5" else json.dumps(document, indent=4)


def write_classic(root, era="0.19", nodes=NODES):
    folder = root / ("_tvmdbg_ctx_CPU_0" if era in ("0.5", "0.7") else "_tvmdbg_device_CPU_0")
    folder.mkdir(parents=True, exist_ok=True)
    tensors, events, running_s, now = {}, [], 0, 0.0
    for index, (name, _, _, arrays, microseconds) in enumerate(nodes):
        for output, array in enumerate(arrays):
            running_s += microseconds * 1e-6
            keys = {"0.19": f"{name}____topo-index:{index}____output-num:{output}", "0.8": f"{name}____{output}"}
            tensors[keys.get(era, f"{name}_{output}__{running_s}")] = array
        for phase, time in (("B", now), ("E", now + microseconds)):
            events.append({"ts": time, "tid": 1, "pid": 1, "name": name, "ph": phase})
        now += microseconds
    (folder / GRAPH).write_text(_graph(nodes, era))
    (folder / TENSORS).write_bytes(params_file(dict(sorted(tensors.items()))))
    if era != "0.5":
        (folder / TRACE).write_text(json.dumps({"displayTimeUnit": "ns", "traceEvents": events}))
    return folder
