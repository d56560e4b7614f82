"""Finds the adapter that suits a model and its data, and the threats that suit its texts."""

import json
import os
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from enum import IntEnum
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow.parquet import ParquetFile, read_schema

from toughen.core import ModelFile, Synonyms, ToughenError

from .shared.arrays import ARRAYS
from .shared.extras import needing
from .shared.files.suffixes import AUDIO, IMAGES, VIDEO
from .shared.networks.configs import published_config
from .shared.networks.merging import merged
from .shared.networks.shapes import is_published
from .shared.tables.delimited import parse_delimited
from .shared.tables.formats import (
    SPREADSHEETS,
    SUFFIXES,
    is_delimited,
    read_lines,
    read_table,
    suffix_of,
    unpacked_first,
)
from .shared.tables.header import Schema
from .shared.tables.numbers import MISSING
from .shared.tables.table import Dialect, Table
from .tabular.telling import holds_features

MEDIA = {"image": IMAGES, "video": VIDEO, "audio": AUDIO}
ALL = {*MEDIA, "text", "timeseries", "tabular"}
# Keys that only series have.
OF_SERIES = ("window", "channels", "axes", "horizon", "stride", "time", "cap", "name")
NETWORKS = ("pt2", "TorchScript", "torch")
UCR = re.compile(r"_(TRAIN|TEST)\.(tsv|txt)\b")
MANIFEST = {"source", "target", "keys"}
MOST_FILES, PEEKED_ROWS = 2000, 40
TORCHVISION_VIDEO = r"torchvision/(r3d|mc3|r2plus1d|s3d|mvit|swin3d)"
AUDIO_TYPES = r"wav2vec2|hubert|wavlm|whisper|unispeech|sew|data2vec-audio|audio-spectrogram"
# A network of the hub is large, and a pass keeps the activations of a whole batch.
BATCH_SIZES = {"image": 16, "audio": 4, "video": 2, "text": 32}


class TakesRows(IntEnum):
    """Whether a model takes a table's rows, as far as its name and its file tell."""

    NEVER, PERHAPS, FLAT, ONLY = range(4)


def audit_settings(model: str, data: str, typed: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of a recipe that attacks this model on this data, besides the `typed` ones."""
    adapter = typed.get("adapter")
    model = merged(re.sub(r"^hf[-_]hub:", "", model))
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
    adapter = adapter or (_agreed(possible, path, model, typed) if exists else possible.pop())
    settings: dict[str, Any] = {"adapter": adapter, "model.name": model}
    settings["data.path" if exists or not built_in else "data.name"] = data
    if adapter == "text":
        settings |= _on_words(settings | dict(typed))
    return settings | _model_settings(model, adapter)


def for_published(name: str) -> tuple[str, Mapping[str, Any]]:
    """The adapter of a network from a hub or a saved folder, and the facts to build it from."""
    if len(kinds := _of_model(name)) > 1:
        raise ToughenError(f"{name} doesn't say what it takes. Load it yourself, and pass that.")
    kind = kinds.pop()
    adapter = getattr(import_module(f".{kind}", __package__), kind.title())()
    return kind, adapter.published_facts(name)


def _model_settings(model: str, adapter: str) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if (file := ModelFile.named(model)) and (task := file.export.get("task")):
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
        from .text.adapter import Text
        from .text.language import is_english

    wanted = ("path", "name", "config", "text", "pair", "label", "encoding")
    given: dict[str, Any] = {key: keys.get(f"data.{key}") for key in wanted}
    given = {k: list(map(str, v)) if isinstance(v, list) else str(v) for k, v in given.items() if v}
    try:
        rows = Text(**given).rows()
    except (ToughenError, TypeError, LookupError):
        return True
    return is_english(text for row in rows for text in row.content)


def _agreed(possible: set[str], path: Path, model: str, typed: Mapping[str, Any]) -> str:
    keys = {key: typed.get(f"data.{key}") for key in ("encoding", "separator", "sheet")}
    given: dict[str, Any] = {key: str(value) for key, value in keys.items() if value is not None}
    try:
        found = _of_data(path, Dialect(**given), _takes_rows(model, typed))
    except ToughenError:
        if len(possible) > 1:
            raise
        found = set()
    if len(both := possible & found) == 1:
        return both.pop()
    if len(possible) == 1 and not found & set(MEDIA):
        return possible.pop()  # Its reader knows best what is wrong with the data.
    if not found:
        raise ToughenError(
            f"{path} holds no images, video, audio, texts, series or tables that toughen reads. "
            "Check the path, or name an adapter of your own with adapter=."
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


def _takes_rows(model: str, typed: Mapping[str, Any]) -> TakesRows:
    """Trust isn't decided yet, so only an ONNX file is loaded."""
    if any(f"data.{key}" in typed for key in OF_SERIES) or typed.get("model.channels_last"):
        return TakesRows.NEVER
    if (file := ModelFile.named(model)) is None:
        return TakesRows.PERHAPS if ":" in model else TakesRows.NEVER
    if file.export:
        return TakesRows.ONLY if file.export.get("adapter") == "tabular" else TakesRows.NEVER
    if (kind := file.kind) == "ONNX":
        return TakesRows.FLAT if len(file.declared()[0]) <= 1 else TakesRows.NEVER
    with file.path.open("rb") as stream:  # A pickle names torch before its first tensor.
        if kind in NETWORKS or (kind == "pickle" and b"torch._utils" in stream.read(2**16)):
            return TakesRows.PERHAPS
    return {"sktime": TakesRows.NEVER, "pickle": TakesRows.FLAT}.get(kind, TakesRows.ONLY)


def _of_model(model: str) -> set[str]:
    if file := ModelFile.named(model):
        if not file.path.is_file():
            raise ToughenError(f"There is no file {file.path}; fix the model's path.")
        if (adapter := file.export.get("adapter")) in ALL:
            return {adapter}
        return {"timeseries"} if file.kind == "sktime" else set(ALL)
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
        {"text"}
        if "vocab_size" in config or "ForSequence" in described
        else ALL - {"timeseries", "tabular"}
    )


def _of_data(path: Path, dialect: Dialect, takes_rows: TakesRows) -> set[str]:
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
    tables = tables or [
        file for file in files if file == path and takes_rows >= TakesRows.FLAT and not kinds
    ]
    return (usual - {"table"}) or _of_tables(unpacked_first(tables)[:8], dialect, takes_rows)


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
        return "timeseries" if _is_text(file) else "video"
    if suffix in (".arff", ".tsf", ".hea", *ARRAYS):
        return "timeseries"
    if suffix in (".arrow", ".parquet") and (kind := _of_features(file)):
        return kind
    media = (kind for kind, suffixes in MEDIA.items() if suffix in suffixes)
    return next(media, "table" if suffix in (*SUFFIXES, *SPREADSHEETS) else None)


def _is_text(file: Path) -> bool:
    with suppress(ToughenError, OSError):
        return bool(list(islice(read_lines(file, "latin-1"), PEEKED_ROWS)))
    return False


def _of_features(file: Path) -> str | None:
    """By the features that the datasets library keeps in the schema of Arrow and Parquet."""
    saved = suffix_of(file) == ".arrow"
    with (
        suppress(pyarrow.ArrowException, OSError, ValueError, LookupError),
        pyarrow.OSFile(str(file)) as stream,
    ):
        schema = pyarrow.ipc.open_stream(stream).schema if saved else read_schema(stream)
        described = (schema.metadata or {}).get(b"huggingface", b"")
        features = json.loads(described)["info"]["features"].values()
        types = {feature.get("_type") for feature in features if isinstance(feature, dict)}
        if kinds := [kind for kind in MEDIA if kind.title() in types]:
            return kinds[0]
    return "text" if saved else None


def _of_tables(files: list[Path], dialect: Dialect, takes_rows: TakesRows) -> set[str]:
    """If none of them can be read, the first one's error says why."""
    found, errors = set(), []
    for file in files:
        try:
            if (table := _first_rows(file, dialect)).rows:
                found.add(_of_table(table, takes_rows))
        except ToughenError as error:
            errors.append(error)
    if errors and not found:
        raise errors[0]
    # Beside a table of features, any list of numbers would pass for series.
    return found - {"timeseries"} if "tabular" in found else found


def _first_rows(file: Path, dialect: Dialect) -> Table:
    schema = Schema(MANIFEST, uneven=True)
    if suffix_of(file) == ".parquet":
        with suppress(pyarrow.ArrowException, OSError, StopIteration), ParquetFile(file) as stored:
            return Table(
                str(file), stored.schema_arrow.names, next(stored.iter_batches(PEEKED_ROWS)).columns
            )
    if not is_delimited(file):
        return read_table(file, dialect, schema)
    lines = list(islice(read_lines(file, dialect.encoding), PEEKED_ROWS))
    return parse_delimited(lambda: iter(lines), file, dialect, schema)


def _of_table(table: Table, takes_rows: TakesRows) -> str:
    """A manifest names its adapter. Other tables hold files, features, series or words."""
    if MANIFEST.issubset(table.names):
        with suppress(ValueError, LookupError, TypeError):
            keys = json.loads(max(table.texts(table.names.index("keys")), key=len))
            if keys["adapter"] in ALL:
                return keys["adapter"]
    below = 1 if table.rows > 1 and not table.names else 0  # It may have a header of other names.
    columns = [column[below:PEEKED_ROWS].to_pylist() for column in table.columns]
    text = " ".join(_cell(cell) for column in columns for cell in column).lower()
    suffixes = re.findall(r"\w(\.\w+)\b", text)
    for kind, own in MEDIA.items():
        if 2 * sum(suffix in own for suffix in suffixes) > len(columns[0]):
            return kind
    cells = [
        [_cell(cell).strip() for cell in own[:PEEKED_ROWS].to_pylist()] for own in table.columns
    ]
    is_flat = takes_rows == TakesRows.FLAT and not UCR.search(table.source)
    if takes_rows == TakesRows.ONLY or (takes_rows and holds_features(table.names, cells, is_flat)):
        return "tabular"
    words = sum(word not in MISSING for word in re.findall(r"[^\W\d_]{2,}", text))
    return "timeseries" if len(re.findall(r"\d+(?:\.\d+)?", text)) > words else "text"


def _cell(value: Any) -> str:
    """A file that is embedded in a table is known by its path."""
    return str(value.get("path") if isinstance(value, dict) else value)
