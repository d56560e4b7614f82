"""Finds the adapter that suits a model and its data, and the threats that suit its texts."""

import gzip
import json
import os
import re
import zlib
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from toughen.core import Synonyms, ToughenError

from ..extras import needing
from ..files.suffixes import AUDIO, IMAGES, VIDEO
from ..networks.configs import published_config
from ..tables.formats import SUFFIXES as TABLES
from ..tables.formats import suffix_of
from .files import export_of, is_published, kind_of, model_file

MEDIA = {"image": IMAGES, "video": VIDEO, "audio": AUDIO}
ALL = {*MEDIA, "text", "timeseries"}
MOST_FILES, PEEKED_BYTES = 2000, 2**16
TORCHVISION_VIDEO = r"torchvision/(r3d|mc3|r2plus1d|s3d|mvit|swin3d)"
AUDIO_TYPES = r"wav2vec2|hubert|wavlm|whisper|unispeech|sew|data2vec-audio|audio-spectrogram"
# A network of the hub is large, and a pass keeps the activations of a whole batch.
BATCH_SIZES = {"image": 16, "audio": 4, "video": 2, "text": 32}


def audit_settings(model: str, data: str, typed: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of a recipe that attacks this model on this data, besides the `typed` ones."""
    adapter = typed.get("adapter")
    model = re.sub(r"^hf[-_]hub:", "", model)
    if model.endswith(".py"):
        raise ToughenError(f"Say what to take from {model}, as in {model}:Net.")
    path = Path(os.path.expanduser(data))
    possible = {adapter} if adapter else _of_model(model)
    exists, built_in = os.path.exists(path), possible <= ALL  # noqa: PTH110
    is_name = len(possible) == 1 and re.fullmatch(r"[\w-]+(/[\w-]+)?", data)
    if built_in and not (exists or is_name):
        raise ToughenError(
            f"There is no file or folder {path.absolute()}. Fix the path or, for the name of a "
            "data set, add an adapter, as in adapter=timeseries."
        )
    adapter = adapter or (_agreed(possible, path, model) if exists else possible.pop())
    settings: dict[str, Any] = {"adapter": adapter, "model.name": model}
    settings["data.path" if exists or not built_in else "data.name"] = data
    if adapter == "text":
        settings |= _on_words(settings | dict(typed))
    if (file := model_file(model)) and (task := export_of(file).get("task")):
        settings["task"] = task
    if adapter == "audio":
        settings["data.seconds"] = 30
    if adapter in BATCH_SIZES and is_published(model, ()):
        settings["eval.batch_size"] = BATCH_SIZES[adapter]
    return settings


def _on_words(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Synonyms lead if the texts are English and WordNet can be had, or if a file gives them.

    The audit names any further threat that it leaves out.
    """
    threats: list[Any] = ["synonyms", "typos", {"name": "linf", "eps": 0.05, "relative": True}]
    if keys.keys() & {"threat", "threat.name"}:
        return {}
    if "threat.source" not in keys:
        if not _holds_english(keys):
            return {"threat": "typos", "eval.threats": threats[2:]}
        try:
            Synonyms().sites("")
        except ToughenError:
            return {"threat": "typos", "eval.threats": threats[::2]}
    return {"threat": "synonyms", "eval.threats": threats[1:]}


def _holds_english(keys: Mapping[str, Any]) -> bool:
    """True too if the texts can't be read. The audit's own reading then says why."""
    with needing("text"):
        from ...text.adapter import Text
        from ...text.language import is_english

    wanted = ("path", "name", "config", "text", "pair", "label", "encoding")
    given: dict[str, Any] = {key: keys.get(f"data.{key}") for key in wanted}
    given = {k: list(map(str, v)) if isinstance(v, list) else str(v) for k, v in given.items() if v}
    try:
        splits = Text(**given)._corpus(None, whole=True).splits
    except (ToughenError, TypeError, LookupError):
        return True
    return is_english(text for rows in splits.values() for row in rows for text in row.texts)


def _agreed(possible: set[str], path: Path, model: str) -> str:
    found = _of_data(path)
    if len(both := possible & found) == 1:
        return both.pop()
    if len(possible) == 1 and not found & set(MEDIA):
        return possible.pop()  # Its reader knows best what is wrong with the data.
    if not found:
        raise ToughenError(
            f"{path} holds no images, video, audio, texts or series that toughen reads. Check the "
            "path, or name an adapter of your own with adapter=."
        )
    if not both:
        raise ToughenError(
            f"{model} is a model for {' or '.join(sorted(possible))}, but {path} holds "
            f"{' and '.join(sorted(found))} files. Give data of the model's kind, or set adapter=."
        )
    choices = " or ".join(f"adapter={name}" for name in sorted(both))
    raise ToughenError(
        f"It is ambiguous what {path} holds, and the model doesn't tell; add {choices}."
    )


def _of_model(model: str) -> set[str]:
    if file := model_file(model):
        if not file.is_file():
            raise ToughenError(f"There is no file {file}; fix the model's path.")
        if (adapter := export_of(file).get("adapter")) in ALL:
            return {adapter}
        return {"timeseries"} if kind_of(file) == "sktime" else set(ALL)
    if ":" in model:
        return set(ALL)
    if model.startswith(("torchvision/", "timm/")):
        return {"video" if re.match(TORCHVISION_VIDEO, model) else "image"}
    config = published_config(model)
    described = json.dumps(config.get("architectures"))
    if re.match(AUDIO_TYPES, str(config.get("model_type"))) or "ForAudio" in described:
        return {"audio"}
    if "ForVideo" in described or "num_frames" in config:
        return {"video"}
    if "ForImage" in described or {"architecture", "image_size", "num_channels"} & config.keys():
        return {"image"}
    return (
        {"text"} if "vocab_size" in config or "ForSequence" in described else ALL - {"timeseries"}
    )


def _of_data(path: Path) -> set[str]:
    """Media outrank the tables and notes that lie beside them."""
    files = [path] if path.is_file() else _some_files(path)
    if any(re.match(r"data_batch_\d|test_batch|.*idx3-ubyte", file.name) for file in files):
        return {"image"}
    kinds = Counter(filter(None, map(_of_name, files)))
    # A few thumbnails beside clips, or a figure beside tables, make no data set.
    usual = {kind for kind, n in kinds.items() if 4 * n >= max(kinds.values())}
    if media := usual & set(MEDIA):
        return media | (usual - {"table"})
    tables = [file for file in files if _of_name(file) == "table"]
    return (usual - {"table"}) or set(filter(None, map(_of_table, tables[:8])))


def _some_files(folder: Path) -> list[Path]:
    found: list[Path] = []
    for root, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        wanted = (n for n in sorted(names) if not re.match(r"\.|readme|licen[cs]e", n, re.I))
        found += [Path(root, name) for name in wanted]
        if len(found) > MOST_FILES or len(Path(root).parts) > 40:
            break
    return found


def _of_name(file: Path) -> str | None:
    suffix = suffix_of(file)
    if suffix == ".ts":  # Both sktime's format and a kind of video.
        return "video" if b"\0" in _start(file) else "timeseries"
    if suffix in (".arff", ".npz", ".npy", ".mat", ".h5", ".hdf5", ".hea"):
        return "timeseries"
    if suffix in (".arrow", ".parquet"):
        # The datasets library describes its features near the start, or else near the end.
        described = re.search(rb'"_type": ?"(Image|Audio|Video)"', _start(file) + _end(file))
        if described or suffix == ".arrow":
            return described[1].decode().lower() if described else "text"
    media = (kind for kind, suffixes in MEDIA.items() if suffix in suffixes)
    return next(media, "table" if suffix in TABLES else None)


def _of_table(file: Path) -> str | None:
    """By its first rows: names of files, mostly numbers, or else words."""
    if suffix_of(file) == ".parquet":
        import pyarrow.parquet

        with suppress(pyarrow.ArrowException, OSError, StopIteration):
            rows = next(pyarrow.parquet.ParquetFile(file).iter_batches(20)).to_pylist()
            return _of_lines([" ".join(map(str, row.values())) for row in rows])
        return None
    lines = _start(file).replace(b"\0", b"").decode(errors="replace").strip().splitlines()
    return _of_lines(lines[len(lines) > 1 : 40])


def _of_lines(lines: list[str]) -> str | None:
    text = re.sub(r'"[^"]*"\s*:', "", "\n".join(lines).lower())  # Less the keys of JSON.
    suffixes = re.findall(r"\w(\.\w+)\b", text)
    for kind, own in MEDIA.items():
        if 2 * sum(suffix in own for suffix in suffixes) > len(lines):
            return kind
    words = len(re.findall(r"[^\W\d_]{2,}", text)) - text.count("nan")
    numbers = len(re.findall(r"\d+(?:\.\d+)?", text))
    return ("timeseries" if numbers > words else "text") if text else None


def _start(file: Path) -> bytes:
    opener: Any = gzip.open if file.suffix.lower() == ".gz" else open
    with suppress(OSError, EOFError, zlib.error), opener(file, "rb") as stream:
        return stream.read(PEEKED_BYTES)
    return b""


def _end(file: Path) -> bytes:
    with suppress(OSError), file.open("rb") as stream:
        stream.seek(max(0, file.stat().st_size - PEEKED_BYTES))
        return stream.read()
    return b""
