"""Finds the cases. A subject is a pair of files in `cases`, such as sql.mjs and sql.py."""

from importlib import import_module
from pathlib import Path

from interop.twin.kit import Case

HERE = Path(__file__).parent
CASES = HERE / "cases"


def subjects():
    """A file whose name begins with an underscore holds helpers."""
    files = [*CASES.glob("[!_]*.py"), *CASES.glob("[!_]*.mjs")]
    return sorted({file.stem for file in files})


def module_of(subject):
    return import_module(f"interop.twin.cases.{subject}")


def cases_of(subject):
    members = vars(module_of(subject)).items()
    return {name: each for name, each in members if isinstance(each, Case)}
