"""Presents a user's own transformers model and data to the engine."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

from torch import Tensor, nn
from torch.utils.data import DataLoader

from toughen.core import ToughenError

from .columns import Columns, Passages
from .encoder import Encoder
from .labels import label_names, match
from .pretrained import NO_LIMIT, Transformer, most_tokens
from .tables import Table, from_columns, from_dataset, from_records
from .texts import Texts

SOURCE = "The data"


def adopt(model: Any, data: Any, tokenizer: Any) -> tuple[nn.Module, Texts]:
    own = callable(getattr(model, "embed", None))
    if not own and not hasattr(model, "get_input_embeddings"):
        raise ToughenError(
            "With tokenizer=, the model must be one of transformers, or have a method embed(ids) "
            "and a forward that takes those embeddings."
        )
    encoder = (
        tokenizer
        if isinstance(tokenizer, Encoder)
        else Encoder.of(tokenizer, NO_LIMIT if own else most_tokens(model))
    )
    names = getattr(model, "class_names", None) if own else label_names(model.config)
    samples = _samples(_table(data), encoder, names)
    for note in samples.truncation("texts", encoder.limit):
        warnings.warn(note, stacklevel=5)
    return model if own else Transformer(model, encoder).checked(), samples


def _table(data: Any) -> Table:
    if isinstance(data, Mapping) and any(hasattr(part, "features") for part in data.values()):
        raise ToughenError(f"The data has the splits {', '.join(data)}; pass one of them.")
    if hasattr(data, "features") and hasattr(data, "num_rows"):
        return from_dataset(data, SOURCE)
    if hasattr(data, "items"):
        return from_columns(dict(data.items()), SOURCE)
    if isinstance(data, tuple) and len(data) == 2 and not isinstance(data[0], Mapping):
        texts, labels = from_columns({"texts": data[0], "labels": data[1]}, SOURCE).columns
        data = zip(texts, labels, strict=True)
    items = list(data)
    if isinstance(data, DataLoader) and all(isinstance(batch, Mapping) for batch in items):
        items = [
            dict(zip(batch, row, strict=True))
            for batch in items
            for row in zip(*batch.values(), strict=True)
        ]
    return from_records([_record(item) for item in items], SOURCE)


def _record(item: Any) -> dict[str, Any]:
    if isinstance(item, Mapping):
        return {key: v.tolist() if isinstance(v, Tensor) else v for key, v in item.items()}
    if isinstance(item, Sequence) and not isinstance(item, str) and len(item) == 2:
        texts = [item[0]] if isinstance(item[0], str) else item[0]
        if (
            isinstance(texts, Sequence)
            and len(texts) <= 2
            and all(isinstance(t, str) for t in texts)
        ):
            return _record(dict(zip(("text", "text_pair"), texts, strict=False), label=item[1]))
    raise ToughenError(
        "With tokenizer=, pass (texts, labels), or rows with a label and a text or input_ids."
    )


def _samples(table: Table, encoder: Encoder, names: Sequence[str] | None) -> Texts:
    """Ids are taken as they are. Words can be swapped only if a text stands behind them."""
    columns, named = Columns(), dict(zip(table.names or (), table.columns, strict=True))
    labels = _numbers(columns.labels(table), names)
    if "input_ids" not in named:
        return Texts.of(encoder, [row.texts for row in columns.read(table).rows], labels)
    tokens = []
    for row, ids in enumerate(named["input_ids"]):
        mask = (
            named["attention_mask"][row]
            if "attention_mask" in named
            else [n != encoder.pad for n in ids]
        )
        types = named["token_type_ids"][row] if "token_type_ids" in named else [0] * len(ids)
        tokens.append((list(compress(ids, mask)), list(compress(types, mask))))
        _require_readable(tokens[-1][0], encoder, table.where(row))
    given = Texts(encoder, tokens, labels)
    if columns.has_text(table):
        limit = max(int(given.lengths.max()), encoder.tokenizer.num_special_tokens_to_add(True) + 2)
        again = Texts.of(
            replace(encoder, limit=limit), [row.texts for row in columns.read(table).rows], labels
        )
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


def _numbers(found: Passages, names: Sequence[str] | None) -> list[int]:
    labels = [row.label or "-1" for row in found.rows]
    if "-1" in labels and "-1" not in (names or ()):
        raise ToughenError(
            "Some labels are missing or −1, as in GLUE's test split; pass its dev split, which the "
            "hub calls validation."
        )
    distinct = found.order or sorted(set(labels))
    if names and (matched := match(distinct, names)):
        return [matched.numbers[label] for label in labels]
    if found.order or all(label.isdecimal() for label in distinct):
        return [found.order.index(label) if found.order else int(label) for label in labels]
    raise ToughenError(
        f"The labels {', '.join(distinct[:12])} aren't the model's classes; pass class numbers, or "
        "set the model's id2label."
    )
