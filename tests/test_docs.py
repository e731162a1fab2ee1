"""Every example in the README and docs/ runs, or says what it needs."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from support import doc_examples, onnx_models
from support.doc_examples import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUNNABLE = [
    page
    for page in PAGES
    if any(not needs and kind in ("python", "sh") for needs, kind, _ in doc_examples.blocks(page))
]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.stem)
def test_examples_run(page, tmp_path):
    folder, programs = tmp_path / "work", tmp_path / "bin"
    folder.mkdir(), programs.mkdir()
    (folder / "model.onnx").write_bytes(onnx_models.small_cnn().SerializeToString())
    np.savez(folder / "inputs.npz", **onnx_models.small_cnn_inputs())
    (folder / "scripts").symlink_to(ROOT / "scripts")
    for name, words in (("python", ""), ("debugexec", "-m debugexec")):
        (programs / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" {words} "$@"\n')
        (programs / name).chmod(0o755)
    environment = {**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, doc_examples.__file__, page]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere_and_no_block_escapes(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
    assert {kind for _, kind, _ in doc_examples.blocks(page)} <= {"python", "sh", "text", "json"}


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
