"""Reading files of a folder that may have come from anyone."""

import contextlib
import json
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from debugexec._base import Array
from debugexec._dump import layout
from debugexec.errors import DumpError

# A 64-bit value needs 20, and a count of operations a few more. Far longer ones overflow a float.
_MAX_DIGITS = 40
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)


def damaged(path: Path, reason: object) -> DumpError:
    return DumpError(f"{path} is damaged: {reason}. Copy it again from its source, or profile the model again.")


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Reports an OSError as a file that cannot be read, and a ValueError as a damaged one."""
    try:
        yield
    except OSError as error:
        raise DumpError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise damaged(path, error) from None


def file_inside(folder: Path, relative: str) -> Path:
    """The path of an ordinary file under `folder`. A link or a ".." cannot lead out, and a pipe cannot block."""
    try:
        path = (folder / relative).resolve()
        inside, present = path.is_relative_to(folder.resolve()), path.is_file()
    except (OSError, ValueError, RuntimeError):
        raise damaged(folder, f"{relative[:80]!r} is not a usable file name") from None
    if not inside:
        raise damaged(folder, f"{relative!r} points outside the dump")
    if not present:
        raise damaged(folder, f"{relative!r} is missing")
    return path


def read_bytes(folder: Path, name: str) -> bytes:
    path = file_inside(folder, name)
    with reading(path):
        if path.stat().st_size > layout.MAX_JSON_BYTES:
            raise damaged(path, f"it is over the limit of {layout.MAX_JSON_BYTES >> 20} MiB")
        return path.read_bytes()


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"it holds {text[:40]}")
    return value


def _whole_number(text: str) -> int:
    if len(text) > _MAX_DIGITS:
        raise ValueError(f"it holds a number of {len(text)} digits")
    return int(text)


def parse_json(data: bytes, path: Path) -> Any:
    has_long_digits = b"0" * _MAX_DIGITS in data.translate(_DIGITS_AS_ZERO)  # quicker than a look at each number
    try:
        return json.loads(
            data, parse_constant=_finite, parse_float=_finite, parse_int=_whole_number if has_long_digits else int
        )
    except RecursionError:
        raise damaged(path, "it is nested too deeply") from None
    except ValueError as error:
        raise damaged(path, error) from None


def read_json(folder: Path, name: str) -> Any:
    return parse_json(read_bytes(folder, name), folder / name)


def read_array(folder: Path, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Reads an .npy file, after checking that its header and its size on disk are what the index says."""
    path = file_inside(folder, name)
    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if np.lib.format.read_magic(file) != (1, 0):
                raise ValueError("unknown .npy version")
            found_shape, fortran, found_dtype = np.lib.format.read_array_header_1_0(file)
            if (found_shape, fortran, found_dtype.newbyteorder("=")) != (shape, False, dtype):
                raise ValueError(f"it holds {found_dtype}{list(found_shape)}, not {dtype}{list(shape)}")
            count = math.prod(shape)
            present, expected = path.stat().st_size - file.tell(), count * dtype.itemsize
            if present != expected:
                raise ValueError(f"it has {present:,} bytes of data, not {expected:,}")
            return np.fromfile(file, found_dtype, count).astype(dtype, copy=False).reshape(shape)
    except OSError as error:
        raise DumpError(f"Cannot read {path}: {error.strerror}.") from None
    except Exception as error:  # NumPy's header parser raises many kinds
        raise damaged(path, error) from None
