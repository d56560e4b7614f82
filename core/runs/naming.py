"""What the name of a recipe's model, method or threat stands for."""

import inspect
import mmap
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from os.path import expanduser
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..config import components
from ..config.schema import parameters
from ..errors import ToughenError
from ..models.files import ModelFile
from ..models.opening import copied, opened
from ..runtime.seeding import seeded
from .trust import Admit, Code

# Facts that a function may build its model from, before the data has been read.
SIZES = ("classes", "channels", "steps", "side", "vocabulary")
# How ONNX serialises the start of a tensor's external_data entry: its key, and a varint's length.
EXTERNAL_DATA = re.compile(rb"\x0a\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")


def imported(
    role: str, name: str, registry: components.Registry, keys: Mapping[str, Any], admit: Admit
) -> Callable[..., Any]:
    """The class or function of that name, which is to be given `keys`."""
    if components.is_import_path(name, registry):
        admit(Code(role, name, dict(keys)))
    # A module that the file builds as it is imported then has the same weights every time.
    with seeded(torch.device("cpu"), "import"):
        return components.find(name, registry, role)


def component(
    section: str,
    name: str,
    registry: components.Registry,
    keys: Mapping[str, Any],
    adapter: Any,
    admit: Admit,
    facts: Collection[str],
) -> tuple[Callable[..., Any], str]:
    """Its class or function, and its name as a run stores it."""
    if name.lower() in registry:
        return components.find(name, registry, section), name.lower()
    if section != "model":
        return imported(section, name, registry, keys, admit), components.located(name)
    if file := ModelFile.named(name):
        if file.runs_code:
            admit(Code(section, name, {}, pickle=file.path))
        return partial(opened, file.path), str(file.path)
    published = getattr(adapter, "published", None)
    if published and ":" not in name and not name.endswith(".py"):
        path = Path(expanduser(name := adapter.hub.located(name) if adapter.hub else name))
        return published, str(path.resolve()) if path.is_dir() else name
    found = imported(section, name, registry, keys, admit)
    return factory_of(found, keys, facts), components.located(name)


def factory_of(found: Any, keys: Collection[str], facts: Collection[str]) -> Callable[..., Any]:
    """What builds a model from a class, a function or an instance.

    Args:
        keys: The names of the recipe's `model` keys.
        facts: Those of the facts of its data.
    """
    if isinstance(found, nn.Module):
        return lambda: copied(found)
    if inspect.isclass(found) or not (hasattr(found, "predict") or _answers(found, keys, facts)):
        return found
    return partial(opened, found)


def _answers(function: Callable[..., Any], keys: Collection[str], facts: Collection[str]) -> bool:
    """Whether it takes samples: it has one required parameter, and that is no setting or fact."""
    taken = parameters(function)
    needed = [p for p in taken.values() if p.default is p.empty]
    if len(needed) != 1 or needed[0].kind is needed[0].KEYWORD_ONLY:
        return False
    if needed[0].annotation in (Tensor, np.ndarray):
        return True
    is_set = not taken.keys().isdisjoint(set(keys) - parameters(opened).keys())
    is_fact = needed[0].name in {*facts, *SIZES} - {"features"}
    return not (is_set or is_fact or needed[0].annotation in (int, float, bool))


def model_digest(file: Path) -> str:
    """The hash of a model's file, then of each file in which ONNX keeps its weights apart."""
    if not file.is_file():
        raise ToughenError(f"There is no file {file}; restore the model, or fix its path.")
    parts = dict.fromkeys([file, file.with_name(f"{file.name}.data"), *_external_data(file)])
    return "+".join(components.digest(part) for part in parts if part.is_file())


def _external_data(file: Path) -> list[Path]:
    """Read from the bytes, since ONNX Runtime doesn't tell and users may lack the package onnx."""
    if file.suffix.lower() != ".onnx" or not file.stat().st_size:
        return []
    names = set()
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for entry in list(EXTERNAL_DATA.finditer(data)):
            length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(entry[1]))
            names.add(data[entry.end() : entry.end() + length].decode(errors="replace"))
    return [file.parent / name for name in sorted(names)]
