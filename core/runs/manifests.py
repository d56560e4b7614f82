"""A run's manifest: what it adds to the recipe, how it is stored, and its editable CSV file."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet
import torch

from ..config.document import Document
from ..config.schema import as_json, parameters
from ..data.manifest import UNUSED, Manifest, Row
from ..data.samples import Samples, Splits
from ..errors import ToughenError
from ..runtime.files import FORMAT, check_format, replacing, write_text
from .recipe import Recipe
from .spreadsheet import as_csv

COLUMNS = ("source", "target", "split", "fold", "group", "part", "first", "last", "time")
BATCH_ROWS = 20_000
# The split of a row that lies between the training rows and those held out from their end.
GAP = "gap"
# Keys that choose among the rows or say where they lie, which a manifest's file does itself.
NOT_COPIED = {"path", "split", "fold", "cache", "layout"}


def manifest_of(splits: Splits, is_audit: bool = False) -> Manifest:
    """The adapter's own or, if it gives none, one that numbers its samples."""
    if splits.manifest:
        return splits.manifest
    rows = list[Row]()
    parts = {"train": splits.train, "test": splits.test}
    for split, samples in {"": splits.test or splits.train}.items() if is_audit else parts.items():
        labels = [] if samples is None else samples.labels.tolist()
        named = splits.target_kind == "classes" and splits.classes
        for number, y in enumerate(labels, 1):
            rows.append(
                Row("", splits.classes[y] if named else None, split, part=split, first=number)
            )
    return Manifest(rows, kind=splits.target_kind)


def with_held_out(manifest: Manifest, train: list[int], test: list[int]) -> Manifest:
    """With these of its training rows kept, and these tested on."""
    splits = dict.fromkeys(train, "train") | dict.fromkeys(test, "test")
    rows = [
        row if row.split == UNUSED else replace(row, split=splits.get(at, GAP))
        for at, row in enumerate(manifest.rows)
    ]
    return replace(manifest, rows=rows, held_out=True)


def before_holding_out(manifest: Manifest) -> Manifest:
    """As the adapter gave it, so that each sample has the index that the run's results know."""
    if not manifest.held_out:
        return manifest
    rows = [row if row.split == UNUSED else replace(row, split="train") for row in manifest.rows]
    return replace(manifest, rows=rows)


def only_tested(manifest: Manifest) -> Manifest:
    return replace(manifest, rows=[r for r in manifest.rows if r.split == "test"], held_out=False)


def held_out_among(samples: Samples, manifest: Manifest) -> tuple[Samples, Samples]:
    splits = [row.split for row in manifest.rows if row.split != UNUSED]
    if len(splits) != len(samples):
        raise ToughenError(f"The run read {len(splits):,} samples, and there are {len(samples):,}.")
    train, test = (torch.tensor([s == side for s in splits]) for side in ("train", "test"))
    return samples.subset(train.nonzero()[:, 0]), samples.subset(test.nonzero()[:, 0])


def with_guesses(written: Document, draft: Recipe, manifest: Manifest | None) -> Document:
    """The recipe with each `data` key that it left open and the data has settled."""
    if manifest is None:
        return written
    data, known = dict(written["data"]), draft.values["data"]
    data |= {k: v for k, v in manifest.keys.items() if k not in NOT_COPIED and data.get(k) is None}
    guesses = {k: v for k, v in manifest.guesses.items() if k in known and data.get(k) is None}
    guessed = sorted({*draft.values["guessed"], *guesses})
    return written | {"data": data | guesses, "guessed": guessed}


def store(manifest: Manifest, path: Path) -> None:
    described = {**vars(manifest), "rows": len(manifest.rows), "format": FORMAT}
    types = {"source": "binary", "first": "int64", "last": "int64"}
    metadata = {"toughen": json.dumps(as_json(described))}
    schema = pyarrow.schema([(name, types.get(name, "string")) for name in COLUMNS], metadata)
    with replacing(path) as draft, pyarrow.parquet.ParquetWriter(draft, schema) as file:
        for start in range(0, len(manifest.rows), BATCH_ROWS):
            rows = manifest.rows[start : start + BATCH_ROWS]
            columns = {name: [getattr(row, name) for row in rows] for name in COLUMNS}
            if manifest.kind != "classes":
                columns["target"] = list(map(json.dumps, columns["target"]))
            # A name that isn't valid UTF-8 is kept as its bytes.
            columns["source"] = list(map(os.fsencode, columns["source"]))
            file.write_table(pyarrow.table(columns, schema))


def load(path: Path) -> Manifest:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            described = json.loads(file.schema_arrow.metadata[b"toughen"])
            check_format(described, path)
            manifest = Manifest([], *(described[field.name] for field in fields(Manifest)[1:]))
            for batch in file.iter_batches(BATCH_ROWS, use_threads=False):
                manifest.rows += _rows(batch, manifest.kind)
    except (pyarrow.ArrowException, OSError, LookupError, TypeError, ValueError) as error:
        raise ToughenError(f"{path} is damaged ({error}); restore it from a copy.") from error
    return manifest


def _rows(batch: pyarrow.RecordBatch, kind: str) -> list[Row]:
    """Equal cells become one object, to save memory."""
    columns, shared = {name: batch[name].to_pylist() for name in COLUMNS}, dict[Any, Any]()
    columns["source"] = list(map(os.fsdecode, columns["source"]))
    columns = {name: list(map(shared.setdefault, own, own)) for name, own in columns.items()}
    if kind != "classes":
        targets = map(json.loads, columns["target"])
        columns["target"] = [None if target is None else tuple(target) for target in targets]
    return list(map(Row, *columns.values()))


def write_csv(manifest: Manifest, recipe: Recipe, path: Path) -> None:
    """Each row repeats the keys under which its source is read, so that any rows may be removed."""
    if not manifest.layout:
        raise ToughenError(f"The adapter {recipe.values['adapter']} gives no manifest of its data.")
    data = recipe.values["data"].get("path")
    if path.exists() and not _is_manifest(path):
        raise ToughenError(f"{path} exists and isn't a manifest; choose another name.")
    keys = json.dumps(_keys(manifest, recipe, data and Path(data), path), ensure_ascii=False)
    shown = [
        n
        for n in COLUMNS[3:]
        if n in ("fold", "group") or any(getattr(r, n) for r in manifest.rows)
    ]
    names = _target_columns(manifest)
    titles = [f"target({name})" for name in names] or ["target"]

    def lines() -> Iterator[list[Any]]:
        yield ["source", *titles, "split", *shown, "keys"]
        for row in manifest.rows:
            split = UNUSED if row.split == GAP else row.split
            targets, marks = _cells(row.target, manifest.kind, names), attrgetter(*shown)(row)
            yield list(map(_escaped, [row.source, *targets, split, *marks, keys]))

    # The mark at the start tells a spreadsheet that it is UTF-8.
    write_text(path, f"\ufeff{as_csv(lines())}")


def _is_manifest(path: Path) -> bool:
    with path.open("rb") as file:
        return b"source" in (header := file.readline(10_000)) and b"keys" in header


def _keys(manifest: Manifest, recipe: Recipe, data: Path | None, file: Path) -> Mapping[str, Any]:
    defaults = {
        name: as_json(p.default) for name, p in parameters(recipe.factories["data"]).items()
    }
    stated = {k: v for k, v in recipe.values["data"].items() if v != defaults.get(k, v)}
    if data and "path" in manifest.keys:  # The data is a manifest already.
        data = manifest.keys["path"] and data.parent / manifest.keys["path"]
    place = data and Path(os.path.relpath(data, file.absolute().parent)).as_posix()
    guessed = {"label", "group"} & set(recipe.values["guessed"])
    keys = {k: v for k, v in stated.items() if k not in NOT_COPIED | guessed}
    named = {"adapter": recipe.values["adapter"], "path": place, "layout": manifest.layout}
    if places := [n for n in ("part", "first") if any(map(attrgetter(n), manifest.rows))]:
        named["places"] = places
    elif manifest.kind == "classes" and manifest.outputs != sorted(manifest.outputs):
        named["classes"] = manifest.outputs  # No table will be read again to give their order.
    return named | {"targets": manifest.kind} | keys


def _target_columns(manifest: Manifest) -> list[str]:
    """Labels that the data gives an order have a column each, as numbers do, and so keep it."""
    is_flags = manifest.kind == "sets" and len(manifest.outputs) > 1
    is_numbers = manifest.kind == "numbers" and any(row.target for row in manifest.rows)
    return manifest.outputs if is_flags or is_numbers else []


def _cells(target: Any, kind: str, names: list[str]) -> list[Any]:
    if kind == "sets" and names:
        return ["?" if target is None else int(name in target) for name in names]
    if kind == "sets":
        return ["?" if target is None else ";".join(target)]
    return list(target or [""] * len(names)) if names else [target or ""]


def _escaped(cell: Any) -> Any:
    """Reading takes off the apostrophe before a formula, so a cell's own one is doubled."""
    return f"'{cell}" if re.match(r"'+[-=+@\t\r]", str(cell)) else cell
