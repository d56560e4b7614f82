"""Lets the site stand alone: the examples that its pages link to are copied into it."""

import re
import shutil
import tempfile
from pathlib import Path

from mkdocs.plugins import event_priority
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
FOLDERS = ("core", "adapters", "reports")
EXAMPLE = re.compile(r"\]\(\.\./(examples[\w./]*)\)")
SOURCE = tempfile.TemporaryDirectory()


@event_priority(100)
def on_config(config):
    """The docstrings are read from files, which must lie as the packages are named."""
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, Path(SOURCE.name, "toughen", folder), dirs_exist_ok=True)
    Path(SOURCE.name, "toughen", "__init__.py").touch()
    # Where names are imported lazily, only the stub lists them.
    for stub in list(Path(SOURCE.name).rglob("__init__.pyi")):
        imports = stub.read_text("utf-8")
        names = sorted(re.findall(r" as (\w+)", imports))
        stub.with_suffix(".py").write_text(f"{imports}__all__ = {names}\n", "utf-8")
        stub.unlink()
    config.plugins["mkdocstrings"].config.handlers["python"]["paths"] = [SOURCE.name]


def on_files(files, config):
    for file in ROOT.glob("examples/**/*.*"):
        if file.suffix in (".py", ".ipynb", ".yaml", ".toml"):
            name = file.relative_to(ROOT).as_posix()
            files.append(File.generated(config, f"{name}.txt", content=file.read_bytes()))
    return files


def on_page_markdown(markdown, **_):
    return EXAMPLE.sub(lambda match: f"]({_first_file(match[1])}.txt)", markdown)


def _first_file(name):
    path = ROOT / name
    return (min(path.glob("*.py")) if path.is_dir() else path).relative_to(ROOT).as_posix()
