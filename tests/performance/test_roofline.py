import pytest

from debugexec._analysis.profile import memory, roofline
from debugexec._types.nodes import Argument, Node, TensorInfo
from debugexec._types.run import Bandwidth, Peak

PEAK = Peak(100.0, (Bandwidth(1000, 200.0), Bandwidth(10_000, 50.0), Bandwidth(100_000, 10.0)))


def costing(flops, nbytes, dtype="float32"):
    return Node(0, "n", "k", outputs=(TensorInfo((1,), dtype),), flops=flops, bytes_touched=nbytes)


def test_a_node_is_held_to_the_roof_that_it_is_nearer():
    assert roofline.place(costing(50_000, 1000), 1.0, PEAK) == (50, 1, "compute", 50)
    assert roofline.place(costing(25_000, 1000, "float64"), 1.0, PEAK) == (25, 1, "compute", 50)
    assert roofline.place(costing(0, 500), 0.01, PEAK) == (0, 50, "memory", 25)


def test_what_is_not_known_is_absent():
    assert roofline.place(costing(None, 1000), 1.0, PEAK) == (None, 1, None, None)
    assert roofline.place(costing(1000, 1000), 1.0, None) == (1, 1, None, None)
    assert roofline.place(costing(1000, 1000), 1.0, Peak(1.0, ())) == (1, 1, None, None)
    assert roofline.place(costing(1000, 1000), 0.0, PEAK) == (None,) * 4


@pytest.mark.parametrize(
    ("nbytes", "expected"),
    [
        (0, 200),
        (9999, 200),
        (10_000, 10_000 / (1000 / 200 + 9000 / 50)),
        (99_999, 50),
        (200_000, 200_000 / (1000 / 200 + 9000 / 50 + 190_000 / 10)),
    ],
)
def test_data_gets_the_speed_of_the_caches_that_could_hold_it(nbytes, expected):
    assert roofline.bandwidth_for(nbytes, PEAK) == pytest.approx(expected)


def making(index, nbytes, *reads, kernel="k", in_place=0):
    args = tuple(Argument("input") if read is None else Argument("node", node=read) for read in reads)
    return Node(index, "n", kernel, args=args, outputs=(TensorInfo((nbytes,), "uint8"),), in_place=in_place)


def live(*nodes):
    return memory.live_bytes(nodes, [Argument("node", node=nodes[-1].index)])


def test_a_skip_connection_lives_until_it_is_read():
    chain = [making(0, 1, None), making(1, 10, 0), making(2, 100, 1), making(3, 1000, 2, 0)]
    assert live(*chain) == [1, 11, 111, 1101]


def test_memory_that_is_shared_counts_once():
    assert live(making(0, 8, None), making(1, 8, 0, in_place=1), making(2, 1, 1)) == [8, 8, 9]
    view = {"kernel": "__nop", "in_place": 1}
    assert live(making(0, 8, None), making(1, 8, 0, **view), making(2, 1, 0), making(3, 2, 1, 2)) == [8, 8, 9, 11]
    assert live(making(0, 8, None, **view), making(1, 1, 0)) == [0, 1]
