"""Writes files so that a crash leaves either the old one or the new one."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..errors import ToughenError

FORMAT = 2


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write, which then takes the place of `path` in one step."""
    draft = path.with_name(f".{path.name}.partial")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise ToughenError(
            f"Can't write {path}: {error.strerror}. What was saved before is intact; fix that, "
            "and repeat the command."
        ) from error
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def write_tensors(path: Path, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]) -> None:
    """Store tensors with JSON values beside them. Nothing is pickled."""
    # Copies, because safetensors refuses tied weights and other layouts.
    plain = {key: tensor.detach().cpu().contiguous().clone() for key, tensor in tensors.items()}
    with replacing(path) as draft:
        draft.write_bytes(save(plain, {"toughen": json.dumps({"format": FORMAT, **facts})}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            facts = dict(json.loads((file.metadata() or {}).get("toughen", "{}")))
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    except (SafetensorError, ValueError, TypeError, RecursionError) as error:
        raise ToughenError(
            f"{path} is damaged or isn't a safetensors file ({error}); restore it from a copy."
        ) from error
    check_format(facts, path)
    return tensors, facts


def check_format(stored: Mapping[str, Any], path: Path) -> None:
    found = str(stored.get("format", FORMAT))
    if found not in map(str, range(1, FORMAT + 1)):
        raise ToughenError(
            f"{path} has format {found[:20]}, but this release reads up to {FORMAT}; "
            "upgrade toughen."
        )
