"""Finds the user's own source files behind an import path. Nothing is imported."""

import ast
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from os.path import expanduser
from pathlib import Path

from .components import file_of

PACKAGE_FOLDERS = {"site-packages", "dist-packages"}


def source_files(name: str) -> list[Path]:
    """The file that `name` comes from, then every module that it imports, however indirectly.

    Installed packages and the standard library are left out.
    """
    if file := file_of(name):
        found = [path for path in [Path(expanduser(file)).resolve()] if path.is_file()]
    elif ":" in name or "." in name:
        found = list(_module_files(name.rpartition(":" if ":" in name else ".")[0], []))[::-1]
    else:
        return []
    for path in found:  # The list grows as it is read.
        found += [new for new in dict.fromkeys(_imported_by(path)) if new not in found]
    return found


def _imported_by(file: Path) -> Iterator[Path]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, RecursionError):
        return  # A compiled module, or one whose import will report the fault.
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                for alias in names:
                    yield from _module_files(alias.name, [file.parent])
            case ast.ImportFrom(module, names, level):
                for alias in names:
                    path = f"{module}.{alias.name}" if module else alias.name
                    if level:
                        yield from _in_package(path.split("."), file.parents[level - 1 : level])
                    else:
                        yield from _module_files(path, [file.parent])
            case ast.Call(
                ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"),
                [ast.Constant(str(module)), *_],
            ):
                yield from _module_files(module, [file.parent])
            case ast.Constant(str(text)) if text.endswith(".py"):  # As for runpy, or exec.
                places = (folder / text for folder in (file.parent, Path()))
                yield from (path.resolve() for path in places if os.path.isfile(path))  # noqa: PTH113


def _module_files(module: str, beside: Sequence[Path]) -> Iterator[Path]:
    """The files of a module and of its packages. `beside` is where a script may add a path."""
    top, *rest = parts = module.split(".")
    if not top.isidentifier() or top == "toughen" or top in sys.stdlib_module_names:
        return
    try:
        spec = importlib.util.find_spec(top)
    except ValueError:  # A module that was made by hand.
        return
    if spec is None:
        for folder in (Path.cwd(), *beside):
            yield from _in_package(parts, [folder])
    elif _is_users(spec):
        yield from _file_of(spec)
        yield from _in_package(rest, list(spec.submodule_search_locations or ()))


def _in_package(parts: Sequence[str], folders: Sequence[str | Path]) -> Iterator[Path]:
    if parts and (spec := PathFinder.find_spec(parts[0], list(map(str, folders)))):
        yield from _file_of(spec)
        if spec.submodule_search_locations is not None:
            yield from _in_package(parts[1:], [Path(folder, parts[0]) for folder in folders])


def _file_of(spec: ModuleSpec) -> list[Path]:
    return [Path(spec.origin).resolve()] if spec.origin and spec.has_location else []


def _is_users(spec: ModuleSpec) -> bool:
    place = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    installed = PACKAGE_FOLDERS & set(place.parts)
    return not (installed or place.is_relative_to(sysconfig.get_path("stdlib")))
