"""The adapter for tables."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from os.path import expanduser
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch

from toughen.core import Batch, InMemory, Row, Samples, Splits, TableSchema, Threat, on_rows

from ..shared.manifest.adapter import Facts, ManifestAdapter, Ranks
from ..shared.manifest.reading import Reading
from ..shared.manifest.selection import Sides
from ..shared.manifest.sources import blocks_of, linked, uncommon
from ..shared.schedule import suggested_training
from ..shared.tables.table import column_key
from .layout import LAYOUT
from .models import MLP, statistics_of
from .overrides import overrides_of

# As a share of each column's range.
USUAL_EPS = 0.05
# Rows are small, and an estimator's time goes into each call.
ROWS_A_PASS, STEPS = 4096, 1000


@dataclass(frozen=True, kw_only=True)
class RowKeys:
    """The further keys of a recipe's `threat`. They are those of `Constrained`."""

    fixed: Sequence[str] = ()
    increasing: Sequence[str] = ()
    decreasing: Sequence[str] = ()
    categories: int | None = None
    relations: Sequence[str] = ()
    scale: Literal["range", "units"] = "range"


@dataclass(eq=False, kw_only=True)
class Tabular(ManifestAdapter):
    """A sample in each row: numbers, whole numbers, flags, categories and gaps.

    Args:
        features: The columns that the model takes, by name or by a pattern such as "nb_*". By
            default those that it names itself, or else all that have no other role.
        ignore: Columns to leave out, likewise.
        columns: What overrules the types and the ranges that the data shows: by column, a type or a
            mapping with some of `type`, `min`, `max` and `categories`. Or a file that lists those.
    """

    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    columns: dict[str, Any] | Path | None = None

    noun = "rows"
    usual = "Set data.path to a table, or to a folder with one for each split, such as train.csv"
    layouts: ClassVar[Ranks] = ([LAYOUT],)
    models: ClassVar = {"mlp": MLP}
    threat_keys = RowKeys

    def identity(self, row: Row) -> Hashable:
        return hash(row.content.tobytes())

    def survey(self, rows: list[Row], reading: Reading) -> Facts:
        schema = TableSchema.from_json(reading.facts["schema"])
        coded = [column.name for column in schema.columns if column.type == "category"]
        names = {"names": schema.names, "channels": len(schema.names), "without_budget": coded}
        return reading.facts | names

    def decode(self, rows: list[Row], labels: list[int], facts: Facts, reading: Reading) -> Samples:
        x = torch.from_numpy(np.stack([row.content for row in rows]))
        mask = ~gaps if (gaps := x.isnan()).any() else None
        batch = Batch(x.masked_fill(gaps, 0), torch.tensor(labels), mask, axes="C")
        return InMemory(batch, linked(blocks_of(rows), uncommon(list(map(self.identity, rows)))))

    def completed(self, splits: Splits, sides: Sides, reading: Reading) -> Splits:
        if reading.purpose != "predict" and not reading.trained:
            schema = TableSchema.from_json(splits.facts["schema"])
            reading.note(f"Rows of {len(schema.names)} columns; see data.columns. {schema}")
        seen = splits.train if reading.needs_labels else splits.test or splits.train
        return replace(splits, facts={**splits.facts, **self.measure(seen)})

    def measure(self, train: Samples) -> Mapping[str, Any]:
        batch = train.batch(torch.arange(len(train)))
        return statistics_of(batch.x, batch.mask)

    def suggest(self, splits: Splits) -> dict[str, dict[str, Any]]:
        marked = overrides_of(self.columns, self.dialect).fixed
        known = set(map(column_key, splits.facts["names"]))
        fixed = [name for name in marked if column_key(name) in known]
        training = suggested_training(len(splits.train), STEPS, most_epochs=100, largest_batch=128)
        return {
            "threat": {"eps": USUAL_EPS, "height": 1.0, "fixed": fixed},
            "train": training | {"precision": "float32"},
            "eval": {"batch_size": ROWS_A_PASS},
        }

    def constrained(self, threat: Threat, facts: Facts, keys: RowKeys) -> Threat:
        schema = TableSchema.from_json(facts["schema"])
        given = overrides_of(self.columns, self.dialect).for_schema(schema)
        return on_rows(threat, schema.overruled(given), **asdict(keys))

    def files(self) -> dict[str, Path]:
        return {"columns": Path(expanduser(self.columns))} if isinstance(self.columns, Path) else {}

    def mismatch(self, facts: Facts, others: Facts) -> str | None:
        ours, theirs = (
            [(c["name"], c["categories"]) for c in own.get("schema", ())] for own in (facts, others)
        )
        return None if ours == theirs else "was trained on other columns or categories."
