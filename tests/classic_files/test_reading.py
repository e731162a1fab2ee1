import contextlib
import json
import struct
import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.classic_folders import ERAS, GRAPH, NODES, TENSORS, TRACE, write_classic
from support.cli import cli
from support.dumps import write_dump

import debugexec
from debugexec import report
from debugexec._dump.reader import with_statistics
from debugexec.errors import DumpError


@pytest.mark.parametrize("era", ERAS)
def test_each_era_gives_its_nodes_times_and_tensors(era, tmp_path):
    folder = write_classic(tmp_path, era)
    dump = debugexec.open_dump(tmp_path)
    assert dump.path == folder == debugexec.open_dump(folder).path
    assert dump.complete and dump.conditions.device == "cpu:0"
    assert [(n.index, n.name, n.kernel) for n in dump.nodes] == [(i, *n[:2]) for i, n in enumerate(NODES) if n[1]]
    assert [node.producers for node in dump.nodes] == [(), (2,), (3,), (4,)]
    assert np.array_equal(dump.input("data"), NODES[0][3][0]) and dump.input("p0") == 2
    for node in dump.nodes:
        *_, arrays, microseconds = NODES[node.index]
        assert dump.samples(node.index) == pytest.approx([microseconds])
        for output, array in enumerate(arrays):
            if (era, node.index) == ("0.8", 3):  # its namesake has the same key, and overwrote it
                with pytest.raises(DumpError, match="not stored"):
                    dump.tensor(node.index)
                continue
            found = dump.tensor(node.index, output)
            assert found.dtype == array.dtype and np.array_equal(found, array)


@pytest.mark.parametrize("era", ERAS)
def test_the_commands_read_each_era(era, tmp_path):
    write_classic(tmp_path, era)
    result = cli("report", tmp_path, "--format", "json").json()
    assert result["total_us"] == pytest.approx(60) and result["timing"] == "isolated"
    assert result["end_to_end_us"] is None and "not recorded" in result["end_to_end_method"]
    for format in ("table", "csv", "markdown", "html", "trace"):
        assert "fused_split_1" in cli("report", tmp_path, "--format", format).out
    assert "[[ True False  True]]" in cli("tensors", tmp_path, "mask").out


def test_diff_finds_the_changed_tensor_across_eras(tmp_path):
    changed = [*NODES[:4], (*NODES[4][:3], [NODES[4][3][0] + 1], 2.0), NODES[5]]
    folders = write_classic(tmp_path / "a", "0.7"), write_classic(tmp_path / "b", nodes=changed)
    assert cli("diff", *folders, "--format", "json", status=1).json()["first_divergence"]["index"] == 4


def test_a_run_of_ours_is_preferred(tmp_path):
    run = write_dump(tmp_path, [{}])
    write_classic(tmp_path)
    assert debugexec.open_dump(tmp_path).path == run


def test_opening_reads_no_tensor(tmp_path):
    write_classic(tmp_path, nodes=[NODES[0], ("big", "fill", [(0, 0)], [np.full(2_000_000, np.nan, "float32")], 1.0)])
    tracemalloc.start()
    try:
        dump = debugexec.open_dump(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
    assert debugexec.first_nonfinite(with_statistics(dump)).nan == 2_000_000


def test_every_cut_of_the_tensors_is_detected(tmp_path):
    path = write_classic(tmp_path) / TENSORS
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(DumpError, match=r"cut short|not a TVM"):
            debugexec.open_dump(tmp_path)
    assert "cut short inside" in cli("tensors", tmp_path, status=2).err


def test_a_missing_file_is_absent_from_the_dump(tmp_path):
    folder = write_classic(tmp_path)
    (folder / TENSORS).unlink()
    assert report.summarize(folder).total_us == 60
    with pytest.raises(DumpError, match="not stored"):
        debugexec.open_dump(folder).tensor(2)
    (folder / TRACE).unlink()
    assert not debugexec.open_dump(folder).complete


OTHER_MODELS = [NODES[:-1], [*NODES[:-1], ("other", *NODES[-1][1:])]]


@pytest.mark.parametrize("other", OTHER_MODELS)
def test_another_models_trace_is_refused(other, tmp_path):
    old, new = write_classic(tmp_path / "old"), write_classic(tmp_path / "new", nodes=other)
    (old / TRACE).replace(new / TRACE)
    with pytest.raises(DumpError, match="not from the graph beside it"):
        debugexec.open_dump(new)


@pytest.mark.parametrize("other", OTHER_MODELS)
def test_another_models_tensors_are_left_out_and_the_times_show(other, tmp_path):
    old, new = write_classic(tmp_path / "old"), write_classic(tmp_path / "new", nodes=other)
    total_us = report.summarize(new).total_us
    (old / TENSORS).replace(new / TENSORS)
    with pytest.warns(debugexec.errors.DebugExecWarning, match="Only the times.*not from the graph beside it"):
        dump = debugexec.open_dump(new)
    assert report.summarize(dump).total_us == total_us > 0
    with pytest.raises(DumpError, match="not stored"):
        dump.tensor(2)
    (new / TRACE).unlink()
    with pytest.raises(DumpError, match="not from the graph beside it"):
        debugexec.open_dump(new)


def test_tensors_rewritten_after_opening_are_refused(tmp_path):
    dump = debugexec.open_dump(write_classic(tmp_path))
    write_classic(tmp_path, nodes=NODES[:-1])
    with pytest.raises(DumpError, match="written again"):
        dump.tensor(2)


def use(folder):
    """Damage may go unnoticed, as the files have no checksums, but only DumpError may come of it."""
    with contextlib.suppress(DumpError), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Only the times are shown")
        dump = with_statistics(debugexec.open_dump(folder))
        report.summarize(dump).json()
        return dump
    return None


def test_no_size_in_a_header_is_trusted(tmp_path):
    path = write_classic(tmp_path, nodes=NODES[:3]) / TENSORS
    whole, refused = path.read_bytes(), 0
    for start in range(len(whole) - 8):
        for size in (1 << 40, -1):
            path.write_bytes(whole[:start] + struct.pack("<q", size) + whole[start + 8 :])
            refused += use(path.parent) is None
    assert refused > len(whole)


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places(item)


ODD = [None, True, -1, 0, 2, 10**400, 1e308, "", "param", "null", "\ud800", "uint3", "finfo8", [], {}, [[]], ["twin"]]


@settings(max_examples=300)
@given(st.sampled_from([GRAPH, TRACE]), st.integers(0, 10_000), st.sampled_from(ODD))
def test_damaged_json_gives_only_dump_errors(tmp_path, name, choice, odd):
    path = write_classic(tmp_path) / name
    document = json.loads(path.read_text())
    found = list(places(document))
    holder, key = found[choice % len(found)]
    holder[key] = odd
    path.write_text(json.dumps(document))
    dump = use(path.parent)
    assert dump is None or len(dump.nodes) <= len(NODES)
