"""Writing the classic debugger's three files, a tensor at a time.

They carry their own proof of who wrote them, so that no other file is replaced or removed: the trace
names the export and the graph's hash, and a reserved field of the .params file repeats the export's mark.
"""

import contextlib
import hashlib
import io
import json
import os
import shutil
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from debugexec._base import dtypes, listing, replace_file, reraised_as, warn
from debugexec._dump import folder as files
from debugexec._dump.classic import naming, params
from debugexec._dump.classic.graph import ClassicGraph
from debugexec._dump.classic.naming import GRAPH, TENSORS, TRACE
from debugexec._dump.classic.run import ClassicRun, ClassicTensor, classic_type
from debugexec._dump.dump import contents
from debugexec._dump.reader import DumpSource, as_dump
from debugexec.errors import DumpError

_MARK = int.from_bytes(b"debugexe", "little")
_LONE = "written_by_debugexec_before_a_run"
_COPY_BYTES = 1 << 20


class ForeignFilesError(DumpError):
    """The folder has classic files that something else wrote."""


def export_classic(dump: DumpSource, folder: str | os.PathLike[str]) -> Path:
    """Writes a dump as TVM's classic debugger would with `folder` as its dump_root, and returns the device's folder."""
    run, target = ClassicRun(as_dump(dump)), Path(folder)
    if not target.name.startswith(naming.FOLDER_PREFIX):
        target /= naming.folder_name(run.dump.conditions.device or "cpu:0")
    if not run.dump.complete:
        warn(f"{run.dump.path} is incomplete, which the classic files have no way to say.")
    write(run, target)
    return target


def write(run: ClassicRun, folder: Path, *, just_written: bool = False) -> str:
    """Returns the export's name, for `remove`. Tensors that were `just_written` are copied without a check."""
    export = os.urandom(8).hex()
    graph = json.dumps(naming.dumped_graph(run.graph)).encode()
    about = {"debugexec": export, "graph_sha256": hashlib.sha256(graph).hexdigest()}
    timing = contents(run.dump).timing
    trace = {**_trace(run), "otherData": {**about, "timing": timing and timing.mode}}
    drafts = {name: folder / f".debugexec-draft{name}" for name in (TRACE, GRAPH, TENSORS)}
    with reraised_as(
        DumpError,
        f"Cannot write the classic files in {folder}: ",
        ". Free some space, or choose another folder.",
        OSError,
    ):
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder):
            if foreign := _inspect(folder)[1]:
                raise ForeignFilesError(
                    f"{folder} holds {listing(foreign)}, which debugexec did not write and will not replace. "
                    "Move that away, or choose another folder."
                )
            try:
                with _new_file(drafts[TENSORS]) as file:
                    _write_tensors(run, file, just_written)
                for name, data in ((GRAPH, graph), (TRACE, json.dumps(trace).encode())):
                    with _new_file(drafts[name]) as file:
                        file.write(data)
                # In this order, the files that are there at any moment belong together.
                for name in (TENSORS, GRAPH):
                    (folder / name).unlink(missing_ok=True)
                for name, draft in drafts.items():
                    draft.replace(folder / name)
            finally:
                for draft in drafts.values():
                    draft.unlink(missing_ok=True)
    return export


def remove(folder: Path, export: str) -> None:
    """Takes away what is left of that export, and the folder if it is then empty."""
    with contextlib.suppress(OSError), _locked(folder):
        found, foreign = _inspect(folder)
        if found == export:
            for name in (TENSORS, GRAPH, TRACE):
                if name not in foreign:
                    (folder / name).unlink(missing_ok=True)
            folder.rmdir()


def write_lone_graph(graph: ClassicGraph, folder: Path) -> None:
    """Writes the graph file alone, as TVM does before a run. The files of an earlier run stay as they are."""
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        if _holds_lone_graph(folder) or not any(folder.iterdir()):
            replace_file(folder / GRAPH, json.dumps({_LONE: True, **naming.dumped_graph(graph)}).encode())


def remove_lone_graph(folder: Path) -> None:
    with contextlib.suppress(OSError), _locked(folder):
        if _holds_lone_graph(folder):
            (folder / GRAPH).unlink()
            folder.rmdir()


def _holds_lone_graph(folder: Path) -> bool:
    mark = json.dumps({_LONE: True})[:-1].encode()
    with contextlib.suppress(DumpError, OSError), files.file_inside(folder, GRAPH).open("rb") as file:
        return file.read(len(mark)) == mark
    return False


def _new_file(path: Path) -> BinaryIO:
    path.unlink(missing_ok=True)  # left by a writer that was killed
    return path.open("xb")


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


def _inspect(folder: Path) -> tuple[str | None, list[str]]:
    """Which export the folder holds, and the classic files there that are not part of one."""
    export, ours = None, set()
    with contextlib.suppress(DumpError, KeyError, TypeError):
        about = files.read_json(folder, TRACE)["otherData"]
        export = about["debugexec"]
        ours.add(TRACE)
        if hashlib.sha256(files.read_bytes(folder, GRAPH)).hexdigest() == about["graph_sha256"]:
            ours.add(GRAPH)
    if _holds_lone_graph(folder):
        ours.add(GRAPH)
    with contextlib.suppress(DumpError), files.file_inside(folder, TENSORS).open("rb") as file:
        if file.read(16) == params.list_header([], _MARK)[:16]:
            ours.add(TENSORS)
    return export, [name for name in (GRAPH, TRACE, TENSORS) if os.path.lexists(folder / name) and name not in ours]


def _trace(run: ClassicRun) -> dict[str, Any]:
    """The nodes' means, end to end."""
    events, now = [], 0.0
    for node, seconds in zip(run.graph.nodes, run.seconds(), strict=True):
        if seconds is not None:
            begin, now = now, now + statistics.fmean(seconds) * 1e6
            events += [
                {"ts": ts, "tid": 1, "pid": 1, "name": node.name, "ph": phase}
                for ts, phase in ((begin, "B"), (now, "E"))
            ]
    return {"displayTimeUnit": "ns", "traceEvents": events}


def _write_tensors(run: ClassicRun, file: BinaryIO, just_written: bool) -> None:
    tensors = list(run.tensors())
    if unknown := sorted({tensor.info.dtype for tensor in tensors if not params.classic_dtype(tensor.info.dtype)}):
        warn(f"Classic TVM has no {listing(unknown)}, so such tensors are written as their bits, in uint8.")
    file.write(params.list_header([tensor.key for tensor in tensors], _MARK))
    for tensor in tensors:
        shape, dtype = classic_type(tensor.info)
        header, nbytes = params.classic_tensor_header(shape, dtype)
        file.write(header)
        if just_written and tensor.info.file and dtypes.is_native(tensor.info.dtype):
            _copy_stored(run.dump.path / tensor.info.file, nbytes, file)
        else:
            _write_values(tensor, dtype, nbytes, file)


def _copy_stored(path: Path, nbytes: int, file: BinaryIO) -> None:
    """An .npy file ends with the values, so even the largest tensor passes through a small buffer."""
    with path.open("rb", buffering=0) as source:
        source.seek(-nbytes, io.SEEK_END)
        shutil.copyfileobj(source, file, min(_COPY_BYTES, nbytes or 1))


def _write_values(tensor: ClassicTensor, dtype: str, nbytes: int, file: BinaryIO) -> None:
    written = file.write(dtypes.pack(tensor.read(), dtype).data)
    file.write(bytes(nbytes - written))
