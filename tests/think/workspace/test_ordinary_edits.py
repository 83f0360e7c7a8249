"""The check of indentation lets through what is ordinary in each kind of file."""

import pytest

from agentsrt.think.workspace.exact_edit import replace_once
from agentsrt.think.workspace.files import WorkspaceError
from agentsrt.think.workspace.rewrites import Keeping
from agentsrt.think.workspace.text import Text

PYTHON = "class A:\n    def f(self):\n        return 1\n"
YAML = "jobs:\n  test:\n    steps:\n      - checkout\n"
MAKE = "build:\n\tcc main.c\n"
GO = "func f() {\n\treturn\n}\n"


@pytest.mark.parametrize(
    ("path", "text", "added"),
    [
        ("a.py", PYTHON, "def g(a,\n      b):\n    pass\n"),
        ("a.py", PYTHON, "if (a and\n        b):\n    pass\n"),
        ("a.py", PYTHON, "x = f(g(a,\n        b),\n      c)\n"),
        ("a.py", PYTHON, 'CONFIG = """\njobs:\n  test:\n\tx\n"""\n'),
        ("a.py", PYTHON, 'def g(a):\n    """Do.\n\n    Args:\n      a: It.\n    """\n'),
        ("ci.yml", YAML, "      - run:\n          name: x\n        when: always\n"),
        ("Makefile", MAKE, "FILES = a.c \\\n        b.c\n"),
        ("Makefile", MAKE, "ifdef DEBUG\n  FLAGS += -g\nendif\n"),
        ("rules.mk", "ifdef DEBUG\n  FLAGS += -g\nendif\nFILES = a.c \\\n  b.c\n", MAKE),
        ("a.go", GO, "const query = `\n  SELECT 1\n`\n"),
        ("a.c", GO, "/* One line,\n   and another. */\n"),
        ("a.c", "/* Notes:\n * none\n */\n", "int f() {\n    return 1;\n}\n"),
        ("README.md", "- a\n  - b\n", f"\n```make\n{MAKE}```\n"),
    ],
)
def test_valid_additions_are_not_refused(path, text, added):
    assert replace_once(path, Text(text), text, text + added, False)[0].plain == text + added
    assert Keeping().rewritten(path, Text(text), text + added).plain == text + added


@pytest.mark.parametrize(
    ("path", "text", "added"),
    [
        ("Makefile", MAKE, "    strip a.out\n"),
        ("Makefile", MAKE, "clean: build\n    rm a.out\n"),
        ("Makefile", MAKE, "$(SRC:.c=.o): a.h\n# Why.\n    CC=cc $(MAKE)\n"),
        ("a.go", GO, "// Calls `f`.\nfunc g() {\n    f()\n}\n"),
        ("a.py", PYTHON, 'def g():\n  """Do."""\n'),
        ("ci.yml", YAML, "env:\n    A: 1\n"),
    ],
)
def test_foreign_indentation_is_refused_beside_them(path, text, added):
    with pytest.raises(WorkspaceError, match="would be indented"):
        Keeping().rewritten(path, Text(text), text + added)


def test_an_edit_that_starts_at_a_lines_text_may_go_on_in_an_outer_block():
    for text, old, new in [
        (PYTHON, "return 1", "return 1\n    size = 2"),
        (GO, "return", "return\n}\n\nfunc g() {"),
    ]:
        assert replace_once("f", Text(text), old, new, False)[0].plain == text.replace(old, new)
    with pytest.raises(WorkspaceError, match="start of the line"):
        replace_once("f", Text(PYTHON), "return 1", "if x:\n    return 1", False)


def test_lines_that_stay_as_they_were_are_not_blamed():
    text = "if (a) {\n  if (b) {\n    c();\n  }\n}\n"
    edited, _ = replace_once("a.js", Text(text), "  if (b) {\n    c();\n  }\n", "    c();\n", False)
    assert edited.plain == "if (a) {\n    c();\n}\n"


def test_a_long_file_is_checked_though_the_lines_compared_start_inside_a_string():
    text = '"""\n' + "words\n" * 600 + '"""\n' + PYTHON
    with pytest.raises(WorkspaceError, match="indents with spaces"):
        Keeping().rewritten("a.py", Text(text), text + '\tx = 1\n"""More."""\n')
