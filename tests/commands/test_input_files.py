"""Input files as people have them give the clean file's arrays, or a message."""

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper

from debugexec._base.arrays import fit
from debugexec._session.generated_inputs import generate
from debugexec._session.input_files import match_inputs, read_inputs
from debugexec._types.build_info import InputSpec
from debugexec.errors import DebugExecWarning, InputError

SPECS = [InputSpec("ids", (1, "n"), "int32"), InputSpec("input_1", ("n",), "float32", source_name="input.1")]
IDS, X = np.array([[3, 1, 2]], "int32"), np.array([0.5, 2, -1], "float32")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(*arguments):
    arrays = match_inputs(read_inputs(arguments), SPECS)
    return [arrays.get(spec.name, arrays.get(spec.source_name)).tolist() for spec in SPECS]


CLEAN = [IDS.tolist(), X.tolist()]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_by_either_name(save):
    save("é a=b.npz", **{"input.1": X.astype(">f4"), "ids": np.asfortranarray(IDS)})
    assert read("é a=b.npz") == CLEAN


def test_extra_keys_are_dropped_with_a_note():
    np.savez("batch.npz", X, label=X, ids=IDS, input_1=X, meta=np.array({}))
    with pytest.warns(DebugExecWarning) as caught:
        assert list(match_inputs(read_inputs(["batch.npz"]), SPECS)) == ["ids", "input_1"]
    assert "'meta'" in str(caught[0].message) and "'label', 'arr_0'" in str(caught[1].message)


def test_a_misspelt_or_typed_name_is_kept_for_the_model_to_refuse():
    np.savez("typo.npz", label=X, idz=IDS, input_1=X)
    assert list(match_inputs(read_inputs(["typo.npz"]), SPECS)) == ["idz", "input_1", "label"]
    np.savez("whole.npz", ids=IDS, input_1=X)
    np.save("x.npy", X)
    assert "mask" in match_inputs(read_inputs(["whole.npz", "mask=x.npy"]), SPECS)


def test_a_file_for_each_input():
    np.save("a=1.npy", IDS)
    np.savez("x.npz", X)
    assert read("input_1=x.npz", "ids=a=1.npy") == CLEAN
    with pytest.raises(InputError, match="NAME=FILE"):
        read("a=1.npy", "x.npz")
    with pytest.raises(InputError, match="1 array without a name.*'ids', 'input_1'"):
        read("a=1.npy")


def test_arrays_without_names_go_in_order_with_a_word():
    np.savez("inputs.npz", IDS, X)
    with pytest.warns(DebugExecWarning, match="in order as 'ids', 'input_1'"):
        assert read("inputs.npz") == CLEAN


@pytest.mark.filterwarnings("ignore::debugexec.errors.DebugExecWarning")
@pytest.mark.parametrize("names", [("ids", "input.1"), ("", "")])
def test_a_test_data_set(tmp_path, names):
    folder = tmp_path / "model" / "test_data_set_0"
    folder.mkdir(parents=True)
    for file, array, name in zip(("input_0", "input_1", "output_0"), (IDS, X, X), (*names, "y"), strict=True):
        (folder / f"{file}.pb").write_bytes(numpy_helper.from_array(array, name).SerializeToString())
    assert read(str(folder)) == read(f"ids={folder}/input_0.pb", f"input_1={folder}/input_1.pb") == CLEAN
    with pytest.raises(InputError, match="test_data_set_0"):
        read("model")


def test_bfloat16_survives_np_save():
    array = X.astype(ml_dtypes.bfloat16)
    np.save("x.npy", array)
    assert match_inputs(read_inputs(["x.npy"]), [InputSpec("x", (3,), "bfloat16")])["x"].tolist() == X.tolist()


def test_bad_files(tmp_path):
    np.savez("objects.npz", ids=np.array([{}, None]))
    np.savez("cut.npz", ids=IDS)
    np.save("huge.npy", X)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "cut.npz").read_bytes()[:-30])
    (tmp_path / "huge.npy").write_bytes(
        (tmp_path / "huge.npy").read_bytes().replace(b"(3,), }" + b" " * 12, b"(3000000000000,), }")
    )
    (tmp_path / "photo.jpg").write_bytes(b"\xff\xd8\xff")
    causes = {
        "objects.npz": "object array",
        "cut.npz": "zip",
        "huge.npy": "cut short",
        "photo.jpg": "not .npz",
        "no.npz": "not exist",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            read(name)


def test_wide_integers_are_converted_only_where_they_fit():
    with pytest.warns(DebugExecWarning, match="from int64 to the model's int32"):
        assert fit(IDS.astype("int64"), (1, "n"), "int32", "ids").dtype == "int32"
    for value, dtype in ((np.int64(2**31), "int32"), (np.int64(-1), "uint64"), (np.float32(7e4), "float16")):
        with pytest.raises(InputError, match="does not fit"):
            fit(value, (), dtype, "ids")


def test_generated_inputs_are_seeded_and_agree_on_lengths():
    ids, x = generate(SPECS, {"ids": (1, 5)})
    assert ids.tolist() == [[1] * 5] and x.shape == (5,) and x.min() > 0
    assert generate(SPECS, {"ids": (1, 5)})[1].tolist() == x.tolist()
    with pytest.raises(InputError, match="--inputs"):
        generate([InputSpec("w")], {})


def test_generated_inputs_follow_a_dimension_that_is_a_formula():
    shapes = {"mask": (1, "past + seq"), "cache": (1, "past"), "ids": (1, "seq")}
    mask, cache, ids = generate([InputSpec(name, shape, "int64") for name, shape in shapes.items()], {})
    assert mask.shape[1] == cache.shape[1] + ids.shape[1] > 2
