import platform

import pytest

from debugexec._build.shapes import parse_shape
from debugexec._build.targets import parse_target, unused_vector_features
from debugexec.errors import InputError

X86 = "llvm -mtriple=x86_64-linux-gnu"
X86_FLAGS = {"sse2", "avx", "avx2", "fma", "avx512f"}


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("1x3x224x224", (1, 3, 224, 224)),
        ("1,3,224,224", (1, 3, 224, 224)),
        (" [1, 3, 224, 224] ", (1, 3, 224, 224)),
        ("(5,)", (5,)),
        ("()", ()),
        ("2 × 0", (2, 0)),
        ("batchx3x8", ("batch", 3, 8)),
        ("1xmax_len", (1, "max_len")),
        ("('batch', max_len)", ("batch", "max_len")),
    ],
)
def test_shapes(text, shape):
    assert parse_shape(text) == shape


@pytest.mark.parametrize("text", ["", "1x", "1,,2", "-1x3", "1.5", "[1, 2", "1 2", "1x2,3"])
def test_bad_shapes(text):
    with pytest.raises(InputError, match="1x3x224x224"):
        parse_shape(text)


def test_a_classic_target_string():
    target = parse_target(f"{X86} -mcpu=skylake-avx512 -mattr=+avx2,+fma -num-cores 2")
    assert (target.attrs["mcpu"], list(target.attrs["mattr"])) == ("skylake-avx512", ["+avx2", "+fma"])
    assert target.attrs["num-cores"] == 2
    assert parse_target(str(target)).attrs["mcpu"] == "skylake-avx512"
    assert parse_target({"kind": "cuda", "arch": "sm_80"}).attrs["arch"] == "sm_80"


def test_native_is_the_hosts_processor():
    assert parse_target("native").attrs["mcpu"] == parse_target("llvm -mcpu=native").attrs["mcpu"] != "native"
    if platform.machine() == "x86_64":
        assert unused_vector_features(str(parse_target("native")), {"avx"}) == ()


@pytest.mark.parametrize("text", ["", "{", "llvm mcpu", "llvm -colour=red", "llvm -mcpu=skylaek", None])
def test_bad_targets(text):
    with pytest.raises(InputError, match="Cannot use the target"):
        parse_target(text)


@pytest.mark.parametrize(
    ("target", "flags", "unused"),
    [
        (X86, X86_FLAGS, ("avx", "avx2", "fma", "avx512f")),
        (X86, {"sse2"}, ()),
        (f"{X86} -mcpu=haswell", X86_FLAGS, ("avx512f",)),
        (f"{X86} -mattr=+avx2", X86_FLAGS, ("fma", "avx512f")),
        (f"{X86} -mcpu=skylake-avx512", X86_FLAGS, ()),
        ("llvm -mtriple=aarch64-linux-gnu", X86_FLAGS, ()),
        ("llvm -mtriple=aarch64-linux-gnu", {"asimd", "sve"}, ("sve",)),
        ("cuda -arch=sm_80", X86_FLAGS, ()),
    ],
)
def test_unused_vector_features(target, flags, unused):
    assert unused_vector_features(str(parse_target(target)), flags) == unused
