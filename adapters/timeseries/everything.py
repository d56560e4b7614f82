"""Every series of a data set, which needs neither a training split nor labels."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from toughen.core import Splits

from ..shared.classes import missing_labels
from ..shared.outside.files import declared, export_of, model_file
from ..shared.outside.whole import Whole
from ..shared.tables.formats import suffix_of
from .files import find_all
from .named import ARCHIVES, read_archive
from .panels import Panels, train_keys
from .series import Panel, facts_of
from .trained import Header, features_of, require_names
from .wide import WideTable

Row = tuple[Panel, int, str | None]


def read_all(
    path: Path,
    reader: Panels,
    model: str,
    trained: Mapping[str, Any] | None,
    test_only: bool,
) -> Splits:
    """`trained` are the facts that are stored with the model, if any are."""
    shape, told = ((trained["channels"], trained["steps"]), trained) if trained else declared(model)
    features = features_of(told)
    size = math.prod(filter(None, shape)) if shape and all(shape) else None
    if not trained and (header := Header.of(told)):
        reader = replace(reader, keys=replace(reader.keys, header=header))
    keys, labeller, notes = reader.keys, reader.labeller, list[str]()
    labeller.kind = labeller.kind or told.get("target_kind")
    found, own = reader.of_many_files(path, notes, bare=True)
    parts = list(found.items())
    files = {} if parts else find_all(path, False)
    order = sorted(files, key=lambda split: keys.division.guarded and split != "train")
    for split, file in [(name, file) for name in order for file in files[name]]:
        keys = train_keys(keys, parts[0][1] if parts else None)
        if suffix_of(file) in ARCHIVES:
            inner = read_archive(file, keys, reader.axes, aliases=False, every=True)
            parts += [(name or split, panel.read_by(labeller)) for name, panel in inner.items()]
        else:
            table = WideTable(file, keys, labeller=labeller)
            named = table.of_features(features, labelled=not parts) if features else None
            parts.append((split, named or table.as_it_is(size)))
    panels, marks = [panel for _, panel in parts], [m for s, p in parts for m in p.marked(s)]
    every = [row for panel in panels for row in _rows(panel)]
    first, items = panels[0], list(zip(every, marks, strict=True))
    if first.names and not trained and not features:
        require_names(first.source, channel_names(first.names), exported_channels(model))
    for other in panels:
        require_names(other.source, other.names, first.names)
    whole = Whole.marked(items, lambda row: row[2], test_only, labeller, keys.division, path)
    if told.get("one_number") and labeller.of_classes:
        notes.append(
            "The model gives one number, which is read as the score of the second of two classes. "
            "If it is a quantity, set task=regression."
        )
    joined = Panel.of_rows([row[:2] for row in whole.items])
    samples = joined.samples(whole.numbers)
    # A budget or a constructor that follows the data's scale does so as it did in training.
    scaled = samples
    if test_only and (training := [row[:2] for row in whole.training]):
        scaled = Panel.of_rows(training).samples([0] * len(training))
    facts = facts_of(scaled) | first.facts | own
    facts |= {"features": features} if features else {}
    _, channels, steps = samples.whole.x.shape
    note = f"Series of {channels} × {steps} (channels × steps) reach the model unscaled."
    notes += [*(note for panel in panels for note in panel.notes), *joined.notes, note]
    leaks = whole.leaks(_group, lambda row: row[0].series[row[1]].tobytes(), "series")
    return whole.splits(samples, facts, notes, leaks)


def exported_channels(model: str) -> list[str]:
    """Their names, if the model is one that `toughen export` wrote."""
    file = model_file(model)
    return list(export_of(file).get("channels") or ()) if file else []


def channel_names(names: list[str]) -> list[str]:
    """As an export has them: x for the columns x_0, x_1 and so on."""
    return [re.sub(r"[\W_]*#", "", name).strip("_") or name for name in names]


def _group(row: Row) -> str:
    panel, at, _ = row
    return panel.marks[at].group if panel.marks else ""


def _rows(panel: Panel) -> list[Row]:
    labels = panel.labels or [""] * len(panel.series)
    gaps = missing_labels(labels)
    return [(panel, row, None if x.lower() in gaps else x) for row, x in enumerate(labels)]
