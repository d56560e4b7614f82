"""Presents a user's own transformers model and data to the engine."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from toughen.core import BlackBox, ClassNames, Row, Samples, Task, ToughenError

from ..shared.classes import class_name, first_few
from ..shared.manifest.columns import label_columns, targets_of
from ..shared.manifest.reading import Purpose, Reading
from ..shared.tables.formats import class_names_in
from ..shared.tables.table import Table, column_key, from_columns, transposed
from ..shared.targets.values import as_tensor, classes_of, settle
from .adapter import Text
from .columns import INDICES, LABELS, TEXT_NAMES, rows_in
from .encoder import Encoder
from .labels import label_names, match
from .models import TextModel
from .pretrained import NO_LIMIT, Transformer, most_tokens
from .texts import Texts

SOURCE = "The data"
INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def adopt(
    model: Any, data: Any, tokenizer: Any, task: Task | None = None
) -> tuple[nn.Module, Samples]:
    """A user's own model and data, as `evaluate` and `fit` need them."""
    own = isinstance(model, BlackBox | TextModel) or callable(getattr(model, "embed", None))
    if not own and not hasattr(model, "get_input_embeddings"):
        raise ToughenError(
            "With tokenizer=, the model must be one of transformers, or have a method embed(ids) "
            "and a forward that takes those embeddings."
        )
    encoder = tokenizer
    if not isinstance(encoder, Encoder):
        encoder = Encoder.of(tokenizer, NO_LIMIT if own else most_tokens(model))
    names = getattr(model, "class_names", None) if own else label_names(model.config)
    (table, named), targets = _table(data), None
    if _is_unlabelled(table):
        samples = _unlabelled(table, named, encoder)
    elif task is None or task.target_kind == "classes":
        samples = _samples(table, named, encoder, _numbers(*_labels(table), names))
    else:
        targets = _targets(table, named, task, names, getattr(model, "num_labels", None))
        samples = _samples(table, named, encoder, [0] * table.rows)
    notes = samples.truncation("texts", encoder.limit)
    taken = set(inspect.signature(model.forward).parameters) - {*INPUTS, *LABELS}
    if dropped := [name for name in named if name in taken]:
        notes.append(
            f"The model takes {', '.join(dropped)}, but only {', '.join(INPUTS)} are passed to it, "
            "so it runs with its defaults for the others."
        )
    for note in notes:
        warnings.warn(note, stacklevel=5)
    network = model if own else Transformer(model, encoder).checked()
    return network, samples if targets is None else samples.with_targets(targets)


def own_tokenizer(model: nn.Module) -> Encoder | None:
    if isinstance(model, BlackBox):
        return Encoder.of_bytes()
    return next((part.encoder for part in model.modules() if isinstance(part, TextModel)), None)


def labels_of(data: Any, tokenizer: Any) -> tuple[Samples, list[str]]:
    table, named = _table(data)
    encoder = tokenizer if isinstance(tokenizer, Encoder) else Encoder.of(tokenizer, NO_LIMIT)
    if _is_unlabelled(table):
        return _unlabelled(table, named, encoder), []
    given, order = _labels(table)
    return _samples(table, named, encoder, [0] * table.rows), order or list(filter(None, given))


def _table(data: Any) -> tuple[Table, dict[str, list[Any]]]:
    columns = _columns(data)
    table = from_columns(columns, SOURCE)
    if _is_dataset(data):
        table.class_names = class_names_in(data.features.to_dict(), list(columns))
    return table, {column_key(str(name)): values for name, values in columns.items()}


def _reading(purpose: Purpose) -> Reading:
    return Reading(Text(), Path(SOURCE), purpose)


def _texts(table: Table) -> list[tuple[str, ...]]:
    with (reading := _reading("predict")).asking():
        wordy = replace(table, names=["" if name in LABELS else name for name in table.names])
        rows = rows_in(wordy, reading, SOURCE, "")
    return [row.content for row in rows]


def _label_column(table: Table) -> int:
    free = table.without({*INDICES, *TEXT_NAMES, *INPUTS})
    with (reading := _reading("train")).asking():
        found = label_columns(table, free, reading, lambda free: table.named(LABELS) or free)
    if not found:
        raise ToughenError(f"{SOURCE} has no labels; give it a column named label.")
    return found[0]


def _labels(table: Table) -> tuple[list[str | None], list[str] | None]:
    """The labels, and the order of the classes if the data numbers them."""
    column = _label_column(table)
    table.texts(column)  # Refuses lists.
    cells = targets_of(table, [column], reading := _reading("train"))
    return [cell and class_name(cell) for cell in cells], reading.order or None


def _is_unlabelled(table: Table) -> bool:
    return set(table.names) <= TEXT_NAMES


def _unlabelled(table: Table, named: Mapping[str, list[Any]], encoder: Encoder) -> Texts:
    samples = _samples(table, named, encoder, [0] * table.rows)
    samples.labelled = False
    return samples


def _targets(
    table: Table,
    named: Mapping[str, list[Any]],
    task: Task,
    names: Sequence[str] | None,
    outputs: int | None,
) -> Tensor:
    """Numbers as they are, or each sample's labels by their names or numbers."""
    column = _label_column(table)
    rows = named[table.names[column]]
    if task.target_kind != "sets" or _are_flags(rows):
        try:
            return torch.tensor(np.array(rows))
        except (TypeError, ValueError) as error:
            raise ToughenError("The targets must be numbers, as many for each sample.") from error
    (reading := _reading("train")).kind = "sets"
    cells = enumerate(targets_of(table, [column], reading), 1)
    tagged = settle([Row(SOURCE, cell, first=number) for number, cell in cells], reading, id)
    found = classes_of(tagged, reading)
    numbers = [str(number) for number in range(outputs or len(names or found))]
    outputs_of = ClassNames(names or ()).named(found)
    classes = reading.order or numbers
    if names and len(set(outputs_of.values())) == len(found):
        spelt = {output: label for label, output in outputs_of.items()}
        classes = [spelt.get(output, name) for output, name in enumerate(names)]
    return as_tensor(tagged, classes, reading)


def _are_flags(rows: list[Any]) -> bool:
    if any(np.ndim(row) != 1 or len(row) != len(rows[0]) for row in rows):
        return False
    return len(rows[0]) > 1 and all(value in (0, 1) for row in rows for value in row)


def _is_dataset(data: Any) -> bool:
    return hasattr(data, "features") and hasattr(data, "num_rows")


def _columns(data: Any) -> dict[Any, list[Any]]:
    if isinstance(data, Mapping) and any(map(_is_dataset, data.values())):
        raise ToughenError(f"The data has the splits {', '.join(data)}; pass one of them.")
    if _is_dataset(data):
        return data.with_format(None)[:]
    if isinstance(data, str):
        raise ToughenError("The data is one string; pass a list of texts, with their labels.")
    if getattr(data, "ndim", None) == 1:
        data = data.tolist()
    if hasattr(data, "items"):
        return {name: v.tolist() if hasattr(v, "tolist") else list(v) for name, v in data.items()}
    if isinstance(data, tuple) and len(data) == 2 and not isinstance(data[0], Mapping | str):
        lone = hasattr(data[0], "columns") and len(data[0].columns) == 1
        both = _columns({"texts": data[0].iloc[:, 0] if lone else data[0], "labels": data[1]})
        from_columns(both, SOURCE)  # Refuses unequal lengths.
        data = zip(*both.values(), strict=True)
    return transposed(list(map(_record, _unbatched(data))))


def _unbatched(data: Any) -> list[Any]:
    items = list(data)
    if not (isinstance(data, DataLoader) and all(isinstance(batch, Mapping) for batch in items)):
        return items
    rows = ((batch, row) for batch in items for row in zip(*batch.values(), strict=True))
    return [dict(zip(batch, row, strict=True)) for batch, row in rows]


def _record(item: Any) -> dict[str, Any]:
    if isinstance(item, str):
        return {"text": item}
    if isinstance(item, Mapping):
        return {key: v.tolist() if isinstance(v, Tensor) else v for key, v in item.items()}
    if isinstance(item, Sequence) and not isinstance(item, str) and len(item) == 2:
        texts = [item[0]] if isinstance(item[0], str) else item[0]
        fits = isinstance(texts, Sequence) and len(texts) <= 2
        if fits and all(isinstance(text, str) for text in texts):
            return _record(dict(zip(("text", "text_pair"), texts, strict=False), label=item[1]))
    raise ToughenError(
        "Pass (texts, labels), a list of texts, or rows with a label and a text or input_ids."
    )


def _samples(
    table: Table, named: Mapping[str, list[Any]], encoder: Encoder, labels: list[int]
) -> Texts:
    """Ids are taken as they are. Words can be swapped only if a text stands behind them."""
    if "input_ids" not in named:
        return Texts.of(encoder, _texts(table), labels)
    tokens, masks = [], named.get("attention_mask")
    for row, ids in enumerate(named["input_ids"]):
        mask = masks[row] if masks else [token != encoder.pad for token in ids]
        types = named["token_type_ids"][row] if "token_type_ids" in named else [0] * len(ids)
        tokens.append((list(compress(ids, mask)), list(compress(types, mask))))
        _require_readable(tokens[-1][0], encoder, table.where(row))
    given = Texts(encoder, tokens, labels)
    if table.named(TEXT_NAMES):
        limit = max(int(given.lengths.max()), encoder.tokenizer.num_special_tokens_to_add(True) + 2)
        texts = _texts(table)
        again = Texts.of(replace(encoder, limit=limit), texts, labels)
        if again.tokens[0].equal(given.tokens[0]):
            given.lexicon = again.lexicon
    return given


def _require_readable(ids: list[int], encoder: Encoder, where: str) -> None:
    if len(ids) > encoder.limit:
        raise ToughenError(
            f"{where} has {len(ids):,} tokens, and the model takes {encoder.limit:,}; tokenise "
            "with truncation=True."
        )
    if not ids or not 0 <= min(ids) <= max(ids) < encoder.size:
        raise ToughenError(
            f"{where} needs one or more input_ids from 0 to {encoder.size - 1:,}; pass the "
            "tokenizer that made them."
        )


def _numbers(
    given: list[str | None], order: list[str] | None, names: Sequence[str] | None
) -> list[int]:
    labels = [label or "-1" for label in given]
    if "-1" in labels and "-1" not in (names or ()):
        raise ToughenError(
            "Some labels are missing or −1, as in GLUE's test split; pass its dev split, which the "
            "hub calls validation."
        )
    distinct = order or sorted(set(labels))
    if names and (matched := match(distinct, names)):
        return [matched.numbers[label] for label in labels]
    if order:
        _require_same_numbers(order, names or [])
        return list(map(order.index, labels))
    if all(map(str.isdecimal, distinct)):
        return list(map(int, labels))
    raise ToughenError(
        f"The labels {', '.join(distinct[:12])} aren't the model's classes; pass class numbers, or "
        "set the model's id2label."
    )


def _require_same_numbers(order: list[str], names: Sequence[str]) -> None:
    if any(
        order.index(label) != output for label, output in ClassNames(names).named(order).items()
    ):
        raise ToughenError(
            f"The data has the classes {first_few(order)}, and the model {first_few(names)}. "
            "Their numbers differ; rename the labels, or set the model's id2label."
        )
