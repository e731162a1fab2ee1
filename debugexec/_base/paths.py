"""Paths as users give them, and writing a file whole or not at all."""

import os
from pathlib import Path

from debugexec.errors import InputError


def as_path(value: object) -> Path | None:
    return Path(value) if isinstance(value, (str, os.PathLike)) else None


def require_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")


def replace_file(path: Path, data: bytes) -> None:
    draft = path.with_name(f"{path.name}.{os.getpid()}.draft")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
