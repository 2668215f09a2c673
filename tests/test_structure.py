"""What docs/architecture.md says of the code, and the docstrings of the public names."""

import ast
import doctest
import importlib
import re

import pytest
from helpers import ROOT

import ttonnx

FOLDERS = re.findall(r"^\| `(\w+)/`", (ROOT / "docs" / "architecture.md").read_text(), re.M)


def test_the_manual_names_every_folder():
    found = {path.parent.name for path in (ROOT / "ttonnx").glob("*/__init__.py")}
    assert found - {"models"} == set(FOLDERS)


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_imports_only_from_those_before_it(folder):
    modules = {
        node.module
        for path in (ROOT / "ttonnx" / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ttonnx.")
    }
    assert {name.split(".")[1] for name in modules} <= {*FOLDERS[: FOLDERS.index(folder) + 1]}


def test_public_names_are_documented_and_their_examples_run():
    public = [getattr(ttonnx, name) for name in ttonnx.__all__ if name != "__version__"]
    assert all(len(each.__doc__) > 40 for each in public)
    results = [
        doctest.testmod(importlib.import_module(m)) for m in {each.__module__ for each in public}
    ]
    assert sum(each.attempted for each in results) > 3
    assert not sum(each.failed for each in results)
