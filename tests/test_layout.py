import ast
import io
import re
import subprocess
import sys
import tokenize
import tomllib
from collections import Counter
from dataclasses import fields
from pathlib import Path

import pytest

import toughen.core
from toughen.core import Threat
from toughen.core.config import components
from toughen.core.models.hooks import Hooks

ROOT = Path(__file__).parents[1]
CORE = sorted((ROOT / "core").rglob("*.py"))
# Each row may import only from the rows before it. The loose modules come before them all.
LAYERS = [
    ["runtime", "tasks"],
    ["config", "frequency"],
    ["data"],
    ["threats"],
    ["models"],
    ["attacks", "verification", "speedups"],
    ["evaluation", "methods"],
    ["training", "conformance"],
    ["runs"],
    ["studies", "api"],
]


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
    [
        ("core", ()),
        ("adapters", ("core",)),
        ("reports", ("core",)),
        ("cli", ("core", "adapters", "reports")),
    ],
)
def test_folders_import_only_what_they_may(folder, allowed):
    ours = [(file, name) for file, name, _ in imports(folder) if name.startswith("toughen")]
    assert [(file, name) for file, name in ours if name.split(".")[1] not in allowed] == []


def upward_imports(source, parts):
    """The imports of a module at `parts` inside the core that reach its own row or a later one."""
    rank = {name: row for row, names in enumerate(LAYERS, 1) for name in names}
    own = parts[0] if len(parts) > 1 else None
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.level:
            package = [*parts[: -node.level], *filter(None, (node.module or "").split("."))]
            for target in package[:1] or [alias.name for alias in node.names]:
                loose = (ROOT / "core" / f"{target}.py").exists()
                if not loose and target != own and rank.get(target, 99) >= rank.get(own, 0):
                    yield target


def test_no_import_goes_up_a_layer():
    folders = {file.parent.name for file in ROOT.glob("core/*/__init__.py")}
    assert folders == {name for row in LAYERS for name in row}
    found = {
        file: list(upward_imports(file.read_text("utf-8"), file.relative_to(ROOT / "core").parts))
        for file in CORE
    }
    assert {file: targets for file, targets in found.items() if targets} == {}


@pytest.mark.parametrize(
    ("source", "module", "expected"),
    [
        ("from ..runs.folder import RunFolder", "methods/abnn.py", ["runs"]),
        ("def f():\n  from ... import runs", "evaluation/suites/x.py", ["runs"]),
        ("from ..evaluation import job", "methods/abnn.py", ["evaluation"]),
        ("from .runtime import rng", "batch.py", ["runtime"]),
        ("from .. import evaluate", "models/x.py", ["evaluate"]),
        ("from ..batch import Batch\nfrom ..models import modes\nfrom . import x", "runs/y.py", []),
    ],
)
def test_the_import_check_sees_each_kind(source, module, expected):
    assert list(upward_imports(source, module.split("/"))) == expected


def test_only_the_registries_import_by_name():
    """Any other way would be a dependency that the check of the layers can't see."""
    calls = r"(import_module|entry_points|__import__|resolve_name)\("
    by_name = re.compile(calls + r"|\"toughen\.(adapters|reports|cli|core\.\w)")
    found = {file.relative_to(ROOT).as_posix() for file in CORE if by_name.search(file.read_text())}
    assert found == {"core/config/components.py"}
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    assert list(groups) == ["toughen.adapters"]


def definitions(kind, *folders):
    files = (file for folder in folders for file in (ROOT / folder).rglob("*.py"))
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_text("utf-8"))))
    return [node for node in nodes if isinstance(node, kind)]


def test_no_class_name_has_two_meanings():
    classes = definitions(ast.ClassDef, "core", "adapters", "reports", "cli")
    counts = Counter(node.name for node in classes)
    # Each of these is one architecture, for two modalities.
    assert {name for name, count in counts.items() if count > 1} == {"LSTM", "ResNet"}


def test_the_core_has_few_loose_modules():
    assert len(list(ROOT.glob("core/*.py"))) <= 8


def test_the_architecture_draws_these_layers():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    drawn = re.search(r"```text\n(.*?)```", page, re.DOTALL)[1]
    rows = [re.findall(r"(\w+)/", line) for line in drawn.splitlines()]
    assert [row for row in reversed(rows) if row] == LAYERS


def modalities_in(source):
    """`text` is also any string, so it counts only inside strings and comments."""
    names = "|".join(sorted({*components.adapters(), "time series"} - {"text"}))
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    words = [re.sub(r"\{.*?\}", "", t.string) for t in tokens if t.type != tokenize.NAME]
    named = re.findall(rf"(?<![a-z])(?:{names}|picture|sound|input_id)s?(?![a-z])", source, re.I)
    return named + re.findall(r"\btexts?\b", " ".join(words), re.I)


def test_the_core_names_no_adapter():
    found = {file: modalities_in(file.read_text("utf-8")) for file in CORE}
    assert {file: names for file, names in found.items() if names} == {}
    assert modalities_in('find("text")  # Video\nimage_size = text') == ["Video", "image", "text"]


def test_only_the_threats_test_a_threats_type():
    public = (getattr(toughen.core, name) for name in toughen.core.__all__)
    kinds = (kind for kind in public if isinstance(kind, type) and issubclass(kind, Threat))
    names = {base.__name__ for kind in kinds for base in kind.__mro__[:-3]}
    test = re.compile(rf"(?:isinstance|issubclass)\([^)]*\b({'|'.join(names)})\b")
    files = (file for file in CORE if file.parent.name != "threats")
    found = {(file.name, name) for file in files for name in test.findall(file.read_text("utf-8"))}
    assert found == set() and test.search("isinstance(threat, WordSwaps)")


def test_a_models_hooks_are_looked_for_in_one_place():
    lookup = re.compile(rf"attr\([^,]*, \"({'|'.join(field.name for field in fields(Hooks))})\"")
    assert [file for file in CORE if lookup.search(file.read_text("utf-8"))] == []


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
