"""The names of `agentsrt`, which are imported on first use."""

import ast
from importlib import import_module
from pathlib import Path

import pytest

import agentsrt


def test_a_program_gets_exactly_the_names_that_a_type_checker_sees():
    declared = {
        alias.name: getattr(import_module(f"agentsrt.{node.module}"), alias.name)
        for node in ast.walk(ast.parse(Path(agentsrt.__file__).with_suffix(".pyi").read_text()))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    assert {name: getattr(agentsrt, name) for name in agentsrt.__all__} == declared
    assert set(declared) <= set(dir(agentsrt))


def test_an_unknown_name_is_an_import_error():
    with pytest.raises(ImportError, match="Agnet"):
        from agentsrt import Agnet  # noqa: F401
