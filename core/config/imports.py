"""Finds the user's own source files behind an import path. Nothing is imported."""

import ast
import importlib.util
import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from itertools import product
from os.path import expanduser
from pathlib import Path

from .components import file_of

PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
# Functions that load code by a name that they are given.
LOADERS = {"import_module", "__import__", "spec_from_file_location", "run_module", "run_path"}
# What may be the name of a module or a script, or a part of one.
NAME = re.compile(r".{1,200}\.py(:.*)?|[\w.:/-]{1,200}")


def source_files(name: str, arguments: Sequence[str] = ()) -> list[Path]:
    """The file that `name` comes from, then every module that it imports, however indirectly.

    Installed packages and the standard library are left out.

    Args:
        arguments: The strings that the code is given, from which it may take a module's name.
    """
    if file := file_of(name):
        found = [path for path in [Path(expanduser(file)).resolve()] if path.is_file()]
    elif ":" in name or "." in name:
        found = list(_module_files(name.rpartition(":" if ":" in name else ".")[0], []))[::-1]
    else:
        return []
    for path in found:  # The list grows as it is read.
        found += [new for new in dict.fromkeys(_imported_by(path, arguments)) if new not in found]
    return found


def _imported_by(file: Path, arguments: Sequence[str]) -> Iterator[Path]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, RecursionError):
        return  # A compiled module, or one whose import will report the fault.
    texts, loads_by_name = [], False
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                for alias in names:
                    yield from _module_files(alias.name, [file.parent])
            case ast.ImportFrom(module, names, level):
                for alias in names:
                    path = f"{module}.{alias.name}" if module else alias.name
                    yield from _named_in(file, "." * level + path)
            case ast.Call(ast.Name(function) | ast.Attribute(attr=function)):
                loads_by_name |= function in LOADERS
            case ast.Constant(str(text)):
                texts.append(text)
    texts = [text for text in dict.fromkeys([*texts, *arguments]) if NAME.fullmatch(text)]
    folders = [file.parent, Path()]
    if loads_by_name:
        # The name may be any of these strings, or join two of them, as f"losses.{kind}" does.
        starts = ["", *(text for text in texts if text.endswith((".", "_")))]
        for start, text in product(starts, texts):
            yield from _named_in(file, start + text.partition(":")[0])
        folders += [file.parent / text for text in texts]
    scripts = [name for text in texts if (name := file_of(text) or text).endswith(".py")]
    places = (folder / script for folder, script in product(folders, scripts))
    yield from (path.resolve() for path in places if os.path.isfile(path))  # noqa: PTH113


def _named_in(file: Path, module: str) -> Iterator[Path]:
    """The files of a module whose name may be relative to `file`."""
    path = module.lstrip(".")
    if level := len(module) - len(path):
        return _in_package(path.split("."), file.parents[level - 1 : level])
    return _module_files(path, [file.parent])


def _module_files(module: str, beside: Sequence[Path]) -> Iterator[Path]:
    """The files of a module and of its packages. `beside` is where a script may add a path."""
    top, *rest = parts = module.split(".")
    if not top.isidentifier() or top in ("toughen", "__main__") or top in sys.stdlib_module_names:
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
