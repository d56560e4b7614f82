"""An adapter that only finds and decodes.

Each spectrum is a file such as {"patient": "P07", "diagnosis": "benign", "values": [0.1, …]}.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch

from toughen.adapters import Layout, ManifestAdapter, Reading
from toughen.adapters.timeseries import ResNet
from toughen.core import Batch, InMemory, Row, Samples, Splits


def files(reading: Reading) -> list[Path]:
    found = reading.path.iterdir() if reading.path.is_dir() else [reading.path]
    return sorted(file for file in found if file.suffix == ".json")


def rows(reading: Reading) -> list[Row]:
    records = {file.name: json.loads(file.read_bytes()) for file in files(reading)}
    return [Row(name, own.get("diagnosis"), group=own["patient"]) for name, own in records.items()]


class Spectra(ManifestAdapter):
    layouts: ClassVar = [[Layout("json-files", files, rows)]]
    models: ClassVar = {"resnet": ResNet}

    def survey(self, rows: list[Row], reading: Reading) -> Mapping[str, Any]:
        return {"channels": 1}

    def suggest(self, splits: Splits) -> dict[str, dict[str, Any]]:
        return {"threat": {"eps": 0.1}}

    def decode(
        self, rows: list[Row], labels: list[int], facts: Mapping[str, Any], reading: Reading
    ) -> Samples:
        records = (json.loads((reading.root / row.source).read_bytes()) for row in rows)
        x = torch.tensor([[record["values"]] for record in records])
        return InMemory(Batch(x, torch.tensor(labels), axes="CT"))
