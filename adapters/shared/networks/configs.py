"""A published model's config.json, and why a hub may not give it. Nothing heavy is imported."""

import json
import re
from os.path import expanduser
from pathlib import Path
from typing import Any

from toughen.core import ToughenError

from ..extras import first_line, needing

LOG_IN = (
    "It is gated or private: accept its terms on its page at huggingface.co, and log in with "
    "`hf auth login` or set HF_TOKEN."
)
NAMING = (
    "Give a name such as timm/resnet18.a1_in1k, torchvision/resnet18 or another on the Hugging "
    "Face hub, a folder from save_pretrained, a model's file, or file.py:name."
)


def config_file(source: str, remedy: str = NAMING) -> Path:
    """In the model's own folder, or in the hub's cache beside its other files."""
    if (folder := Path(expanduser(source))).is_dir():
        return folder / "config.json"
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", source):
        raise ToughenError(f"There is no file or folder {folder.absolute()}. {remedy}")
    with needing("text"):
        import huggingface_hub
    try:
        return Path(huggingface_hub.hf_hub_download(source, "config.json"))
    except Exception as error:  # The hub's client raises many kinds.
        raise cannot_load(source, error, remedy) from error


def published_config(source: str, remedy: str = NAMING) -> dict[str, Any]:
    file = config_file(source, remedy)
    try:
        return dict(json.loads(file.read_text("utf-8")))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise cannot_load(source, error, remedy) from error


def cannot_load(source: str, error: Exception, remedy: str) -> ToughenError:
    """The libraries give their advice to log in below the first line, or in the error's cause."""
    said, cause = "", error
    for _ in range(5):
        said += f" {type(cause).__name__} {cause}"
        cause = cause.__cause__ or cause.__context__ or cause  # type: ignore[assignment]
    if re.search(r"GatedRepoError|access a gated repo|is restricted", said):
        remedy = LOG_IN
    elif "RepositoryNotFoundError" in said:
        remedy += " If it is private, log in with `hf auth login` or set HF_TOKEN."
    return ToughenError(f"Can't load {source}: {first_line(error)} {remedy}")
