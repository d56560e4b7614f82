import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import toughen.core

ROOT = Path(__file__).parents[1]


def imports(folder):
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == 0:
                yield file, node.module, [alias.name for alias in node.names]
            elif isinstance(node, ast.Import):
                yield from ((file, alias.name, []) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level < len(file.relative_to(ROOT).parts), f"{file} leaves its folder"


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [("core", ()), ("adapters", ("core",)), ("reports", ("core",)), ("cli", ("core", "reports"))],
)
def test_folders_import_only_what_they_may(folder, allowed):
    ours = [(file, name) for file, name, _ in imports(folder) if name.startswith("toughen")]
    assert [(file, name) for file, name in ours if name.split(".")[1] not in allowed] == []


def test_adapters_use_only_the_public_names_of_the_core():
    used = [(module, names) for _, module, names in imports("adapters") if "toughen" in module]
    assert {module for module, _ in used} == {"toughen.core"}
    assert {name for _, names in used for name in names} <= set(toughen.core.__all__)


@pytest.mark.parametrize("arguments", [["--help"], ["ls"], ["run", "--help"]])
def test_help_and_ls_do_not_import_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "toughen.cli", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "typer" in done.stderr
    assert not re.search(r"\| +(torch|numpy)$", done.stderr, re.MULTILINE)
