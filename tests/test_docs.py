"""Every example in the README and docs/ runs, or says what it needs, and every link leads somewhere."""

import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import doc_examples, onnx_models
from support.cli import cli
from support.doc_examples import ROOT
from support.onnx_models import node, out

README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/**/*.md"))]


def page_id(page):
    return page.relative_to(ROOT).with_suffix("").as_posix()


def tiny_encoder():
    """Stands in for MiniLM, which the tests may not download, with the same inputs."""
    nodes = [
        node("Mul", ["input_ids", "attention_mask"], "/Mul"),
        node("Add", [out("/Mul"), "token_type_ids"], "/Add"),
        node("Gather", ["table", out("/Add")], "/embeddings/Gather"),
        node("MatMul", [out("/embeddings/Gather"), "w"], "/encoder/MatMul", ["hidden"]),
    ]
    inputs = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], ("int64", ("batch", "length")))
    return onnx_models.make_model(nodes, inputs, ["hidden"], onnx_models.seeded_weights(table=(30000, 16), w=(16, 64)))


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    """The files that the manual's examples take as given."""
    folder = tmp_path_factory.mktemp("examples")
    model, inputs = folder / "model.onnx", folder / "inputs.npz"
    onnx.save(onnx_models.small_cnn(), model)
    onnx.save(tiny_encoder(), folder / "minilm.onnx")
    np.savez(inputs, **onnx_models.small_cnn_inputs())
    cli("profile", model, "--inputs", inputs, "--number", 10, "--repeat", 3, "--out", folder / "dumps")
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if doc_examples.examples(page)], ids=page_id)
def test_examples_run(page, example_files, tmp_path):
    folder, programs = shutil.copytree(example_files, tmp_path / "work"), tmp_path / "bin"
    programs.mkdir()
    for name, words in (("python", ""), ("debugexec", "-m debugexec")):
        (programs / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" {words} "$@"\n')
        (programs / name).chmod(0o755)
    environment = {**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, doc_examples.__file__, page]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    for target, anchor in doc_examples.links(page):
        assert target.exists()
        assert not anchor or anchor in doc_examples.anchors(target), target


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_no_block_escapes(page):
    assert {block.language for block in doc_examples.blocks(page)} <= {"python", "sh", "text", "json"}
    assert "```" not in doc_examples.prose(page)


def test_the_readme_lists_every_page():
    listed = {target for target, _ in doc_examples.links(README)}
    assert [page for page in PAGES[1:] if page.resolve() not in listed] == []
