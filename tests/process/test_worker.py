"""The worker protocol, on real processes that load no TVM."""

import psutil
import pytest
from support import child_jobs

from debugexec._process.supervisor import LOADING, Worker, ready, supervise
from debugexec.errors import DebugExecWarning, InputError, KernelError


def test_orders_and_replies_end_with_the_result():
    with Worker(child_jobs.doubles) as worker:
        pid = worker.receive()
        for order in (21, b"larger than a socket's buffer" * 100_000):
            worker.send(order)
            assert worker.receive() == 2 * order
        worker.send(None)
        assert worker.receive() == "done"
    assert not psutil.pid_exists(pid)


def test_waiting_for_an_order_is_no_hang_and_hides_no_other_workers():
    with (
        pytest.warns(DebugExecWarning),
        Worker(child_jobs.doubles, timeout=0.1) as idle,
        Worker(child_jobs.ends, "hang", timeout=0.6) as hung,
    ):
        idle.receive()
        assert ready([idle, hung]) == [hung]
        with pytest.raises(KernelError, match="No progress"):
            hung.receive()
        idle.send(1)
        assert idle.receive() == 2


def test_leaving_the_block_lets_the_child_finish_its_step(tmp_path):
    with Worker(child_jobs.finishes_slowly, tmp_path / "finished") as worker:
        worker.receive()
    assert (tmp_path / "finished").exists()


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("segfault", r"crashed \(SIGSEGV\) while testing"),
        ("native exit", r"crashed \(exit status 0\) while testing"),
        ("python exit", r"crashed \(exit status 0\) while testing"),
        ("hang", "No progress for 1 s while testing"),
    ],
)
def test_a_child_that_ends_without_a_reply_crashed_and_its_warnings_arrive(how, message):
    with pytest.warns(DebugExecWarning) as caught, pytest.raises(KernelError, match=message):
        supervise(child_jobs.ends, how, timeout=1 if how == "hang" else 60)
    assert [str(each.message) for each in caught] == ["said first"]


@pytest.mark.filterwarnings("ignore:said first")
@pytest.mark.parametrize(("activity", "kind"), [(LOADING, InputError), ("loading the library", KernelError)])
def test_the_library_is_blamed_by_the_step_and_not_by_its_words(activity, kind):
    with pytest.raises(kind):
        supervise(child_jobs.ends, "segfault", activity)


@pytest.mark.timeout(60)
def test_a_crash_is_seen_while_a_grandchild_holds_the_channel(tmp_path):
    try:
        with pytest.raises(KernelError, match="exit status 7"):
            supervise(child_jobs.leaves_a_process_behind, tmp_path / "release")
    finally:
        (tmp_path / "release").touch()
