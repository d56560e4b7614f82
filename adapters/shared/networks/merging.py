"""Merges a folder of PEFT's, such as a LoRA, into the network that it was trained on."""

import hashlib
import json
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import safe_open

from toughen.core import ToughenError

from ..files.cache import cache_folder

SETTINGS, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
READERS = ("tokenizer", "preprocessor", "processor")
HEAD = re.compile(r"(classifier|score|classifier\.out_proj)\.weight$")
BY_HAND = "Save the whole model with merge_and_unload().save_pretrained(…), and give that folder."


def merged(source: str) -> str:
    """The folder of the whole network, in the cache. Any other source stays as it is."""
    folder = Path(source).expanduser()
    if not (folder / SETTINGS).is_file() or (folder / "model.safetensors").exists():
        return source
    from .hub import fetching

    with fetching(source, BY_HAND):
        base = json.loads((folder / SETTINGS).read_bytes())["base_model_name_or_path"]
        files = [*sorted(folder.iterdir()), *sorted(Path(base).glob("*"))]
        key = hashlib.sha256(b"".join(map(_hash, filter(Path.is_file, files)))).hexdigest()[:16]
        if not (whole := cache_folder("merged") / f"{folder.resolve().name}-{key}").exists():
            whole.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=whole.parent) as draft:
                _save(folder, base, Path(draft, "whole"))
                Path(draft, "whole").replace(whole)
    return str(whole)


def _hash(file: Path) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def _save(folder: Path, base: str, out: Path) -> None:
    """The tokenizer or the processor is the folder's own, if it has one."""
    import peft
    import transformers

    settings = json.loads((folder / SETTINGS).read_bytes())
    name = (settings.get("auto_mapping") or {}).get("base_model_class") or ""
    if settings.get("task_type") == "SEQ_CLS":
        name = "AutoModelForSequenceClassification"
    if not name.endswith("Classification"):
        raise ToughenError("it doesn't adapt a classifier")
    own = folder if (folder / "config.json").is_file() else base
    config = transformers.AutoConfig.from_pretrained(own, trust_remote_code=False)
    config.num_labels = _outputs(folder) or config.num_labels
    options: dict[str, Any] = {"ignore_mismatched_sizes": True, "trust_remote_code": False}
    network = getattr(transformers, name).from_pretrained(base, config=config, **options)
    peft.PeftModel.from_pretrained(network, folder).merge_and_unload().save_pretrained(out)
    has_own = any((folder / f"{kind}_config.json").exists() for kind in READERS)
    with suppress(OSError, ValueError):  # Its lack is explained when it is needed.
        source = folder if has_own else base
        reader = transformers.AutoProcessor.from_pretrained(source, trust_remote_code=False)
        reader.save_pretrained(out)


def _outputs(folder: Path) -> int | None:
    """Those of the head that was saved with it, which the base's configuration may not know."""
    with safe_open(folder / WEIGHTS, "pt") as file:
        names = (key for key in file.keys() if HEAD.search(key))  # noqa: SIM118
        return next((file.get_slice(name).get_shape()[0] for name in names), None)
