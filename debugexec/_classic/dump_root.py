"""A module's `dump_root`: the runs that it wrote there, and the classic files that are made from the last."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from debugexec._dump.classic import export, naming
from debugexec._dump.classic.run import ClassicRun
from debugexec._dump.dump import Dump
from debugexec._dump.reader import open_dump
from debugexec._dump.writer import RunWriter
from debugexec._runtime import compat, tensors
from debugexec._session.session import Session
from debugexec.errors import DumpError


class DumpRoot:
    def __init__(self, session: Session, root: str | os.PathLike[str] | None) -> None:
        self.session = session
        self._root = Path(root).expanduser().absolute() if root else None
        self._made_root = False
        self._opened: tuple[RunWriter, Dump] | None = None
        self._classic: ClassicRun | None = None
        self._exports: dict[Path, str] = {}

    def path(self) -> Path:
        if self._root is None:
            self._root, self._made_root = Path(tempfile.mkdtemp(prefix="debugexec-")), True
        self._made_root |= not self._root.exists()
        return self._root

    def last_dump(self) -> Dump:
        if not self.session.runs:
            raise DumpError("This module has no dump yet. Call run() or profile() first.")
        if self._opened is None or self._opened[0] is not self.session.runs[-1]:
            self._opened, self._classic = (self.session.runs[-1], open_dump(self.session.runs[-1].folder)), None
        return self._opened[1]

    def last_classic_run(self) -> ClassicRun:
        dump, program = self.last_dump(), self.session.program
        if self._classic is None:

            def read_weight(index: int) -> NDArray[Any]:
                return tensors.read(program.inputs.in_storage(program.input_nodes().index(index)), borrow=True)

            with_weights = program.input_nodes() and dump.conditions.tensors == "all"
            self._classic = ClassicRun(dump, program.graph, read_weight if with_weights else None)
        return self._classic

    def classic_folder(self) -> Path:
        return self.path() / naming.folder_name(compat.debugger_device_name(self.session.program.device))

    def export(self, *, just_written: bool = False) -> None:
        run, folder = self.last_classic_run(), self.classic_folder()
        self._exports[folder] = export.write(run, folder, just_written=just_written)

    def remove(self) -> None:
        """Takes away what this module wrote, and nothing else."""
        while self._exports:
            export.remove(*self._exports.popitem())
        while self.session.runs:
            self.session.runs.pop().remove()
        if self._root and self._made_root:
            with contextlib.suppress(OSError):  # it holds something of another's
                self._root.rmdir()
