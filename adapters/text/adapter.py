"""The text adapter."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import nn

from toughen.core import (
    ClassNames,
    Corruption,
    Lexicon,
    ModelFile,
    Row,
    Samples,
    Splits,
    ToughenError,
)

from ..shared.classes import first_few
from ..shared.layouts import datasets
from ..shared.manifest.adapter import Facts, HubAdapter, Ranks
from ..shared.manifest.keys import listed
from ..shared.manifest.reading import Kind, Purpose, Reading
from ..shared.manifest.selection import Sides
from ..shared.manifest.sources import blocks_of
from ..shared.schedule import HARDENING, suggested_training
from ..shared.targets.values import classes_of
from . import columns, pretrained
from .encoder import Encoder
from .labels import Matched, label_names, match
from .layouts import documents, labelled_lines, line_pairs, lines, tables
from .models import LSTM
from .service import Sentences
from .texts import Texts
from .typos import RandomTypos
from .words import Words

DATASETS = datasets.layout(
    lambda table, _, reading, split: columns.rows_in(table, reading, reading.path.name, split)
)
TABLES = tables.LAYOUT._replace(fits=lambda r: not documents.are_listed(r) and tables.fits(r))


@dataclass(eq=False, kw_only=True)
class Text(HubAdapter):
    """Texts, or pairs of texts: in tables, on lines, or in class folders of .txt files.

    Args:
        use_validation: Here it is off, so that a dev split can serve for tuning.
        text: The column of the texts.
        pair: The column of each sample's second text.
        max_length: The most tokens in a sample, if the model can take so many.
        tokenizer: A published one, for an LSTM or a model of your own, in place of a word list.
    """

    use_validation: bool = False
    text: str | None = None
    pair: str | None = None
    max_length: int = 512
    tokenizer: str | None = None

    noun, suffixes = "texts", (".txt",)
    usual = (
        "Set data.path to a table, to a folder with train.csv, or to class folders of .txt files"
    )
    layouts: ClassVar[Ranks] = (
        [DATASETS],
        [line_pairs.LAYOUT],
        [labelled_lines.LAYOUT],
        [lines.LAYOUT],
        [TABLES, documents.CLASS_FOLDERS, documents.FILE_TABLE],
    )
    models: ClassVar = {"lstm": LSTM}
    published = pretrained.Pretrained
    language = Sentences()

    def __post_init__(self) -> None:
        if self.max_length < 1:
            raise ToughenError(f"max_length must be 1 or more, not {self.max_length}.")

    def gather(self, files: list[str], root: Path) -> list[str]:
        return documents.gather(files)

    def load(self, rows: list[Row], reading: Reading) -> list[Row]:
        return documents.load(rows, reading)

    def identity(self, row: Row) -> Hashable:
        return row.content

    def survey(self, rows: list[Row], reading: Reading) -> Facts:
        model = reading.model
        file = ModelFile.named(model) if reading.purpose == "audit" else None
        if file and file.kind in ("pt2", "torch"):
            raise ToughenError(
                f"{file.path.name} shows no embeddings to attack, and takes no strings. Give a "
                "folder from save_pretrained, a name on the Hugging Face hub, an ONNX file with "
                "its tokenizer.json, or file.py:name."
            )
        labels = classes_of(rows, reading) if reading.needs_labels else None
        if (facts := reading.trained) is None:
            texts = [row.content for row in rows]
            facts = self._facts(model, texts, labels, reading.kind or "classes")
            facts["layout"] = reading.facts.get("layout")
        self._require_same_encoder(facts)
        if reading.needs_labels and reading.kind == "sets" and facts.get("label_names"):
            reading.order = list(facts["label_names"])
        return facts

    def published_facts(self, model: str) -> Facts:
        return self._facts(model, [("",)], None, "classes")

    def decode(self, rows: list[Row], labels: list[int], facts: Facts, reading: Reading) -> Samples:
        if any(len(row.content) != 1 + facts["pairs"] for row in rows):
            form = "a pair of texts" if facts["pairs"] else "one text"
            raise ToughenError(
                f"The model takes {form}, which not every sample of {reading.path} has; check its "
                "columns, and data.text and data.pair."
            )
        encoder = Encoder(**facts["tokenizer"])
        texts = Texts.of(encoder, [row.content for row in rows], labels, blocks_of(rows))
        is_test = reading.needs_labels and rows[0].split not in ("", "train")
        reading.notes += texts.truncation("test texts" if is_test else "texts", encoder.limit)
        return texts

    def completed(self, splits: Splits, sides: Sides, reading: Reading) -> Splits:
        """In training, a published model keeps the order of its own classes."""
        if reading.purpose == "audit":
            reading.note(self._preprocessing(splits.facts))
        names = splits.facts.get("label_names") if reading.needs_labels else None
        matched = names and splits.target_kind == "classes" and match(splits.classes, names)
        if not matched:
            return splits
        read_as = {label: matched.classes[n] for label, n in matched.numbers.items()}
        if any(label != name for label, name in read_as.items()):
            pairs = ", ".join(f"{label} as {name}" for label, name in read_as.items())
            reading.note(f"The labels are read as the model's classes: {pairs}.")
        numbers = torch.tensor([matched.numbers[label] for label in splits.classes])
        for part in filter(None, (splits.train, splits.test)):
            part.labels = numbers[part.labels]
        return replace(splits, classes=matched.classes)

    def suggest(self, splits: Splits) -> dict[str, dict[str, Any]]:
        training = suggested_training(len(splits.train), steps=600, most_epochs=20)
        if network := splits.facts.get("network"):
            # The wider a pretrained model, the lower the learning rate that it tolerates.
            lr = float(f"{3e-5 * (768 / network['width']) ** 1.3:.1g}")
            epochs = min(20, max(3, round(300 / (len(splits.train) / 32))))
            training = {"batch_size": 32, "epochs": epochs, "lr": lr, **HARDENING}
        threat = {"eps": 0.05, "relative": True}
        return {"threat": threat, "train": training, "eval": {"batch_size": 64}}

    def with_head(self, model: nn.Module, facts: Mapping[str, Any]) -> nn.Module:
        """A published head for these very labels stays as it is."""
        return model if facts.get("label_names") else super().with_head(model, facts)

    def corruptions(self, lexicon: Lexicon | None = None) -> dict[str, Corruption]:
        return {"typos": RandomTypos(lexicon)} if isinstance(lexicon, Words) else {}

    @staticmethod
    def for_pipeline(x: Any, mask: Any) -> list[Any]:
        if not isinstance(x, list):
            raise ToughenError("This pipeline takes texts; attack it with Synonyms or Typos.")
        return [one if isinstance(one, str) else {"text": one[0], "text_pair": one[1]} for one in x]

    def _reading(self, purpose: Purpose, model: str, facts: Facts | None) -> Reading:
        """Other data is read by the training table's names, unless the keys have changed."""
        reading = super()._reading(purpose, model, facts)
        table = (facts or {}).get("layout") or {}
        stated = columns.stated_columns(reading.keys)
        if table and (purpose == "predict" or table["keys"] == stated):
            reading.facts["layout"] = table
            if table["label"] and len(listed(reading.keys.label)) < 2:
                reading.known["label"] = [table["label"]]
        return reading

    def _preprocessing(self, facts: Facts) -> str:
        if facts.get("reads") == "strings":
            return "The model is given a list of the texts as they are."
        source = self.tokenizer or facts.get("network", {}).get("source")
        tokens = f"the tokenizer of {source}" if source else "a list of the training data's words"
        tokens = "the tokenizer beside it" if "reads" in facts and not source else tokens
        return f"Texts are read with {tokens}, up to {facts['tokenizer']['limit']} tokens."

    def _require_same_encoder(self, facts: Mapping[str, Any]) -> None:
        for key, stored in facts["keys"].items():
            if getattr(self, key) != stored:
                raise ToughenError(
                    f"The run's tokenizer was made with data.{key}={stored}, and is part of its "
                    "model. Leave that key out, or start a new run with it."
                )

    def _published_encoder(self, model: str, limit: int) -> Encoder:
        if self.tokenizer is None:
            return pretrained.fetch_encoder(model, limit)
        remedy = "Set data.tokenizer to a name on the Hugging Face hub, or to a tokenizer's folder."
        return pretrained.fetch_encoder(self.tokenizer, limit, remedy)

    def _facts(
        self, model: str, texts: Sequence[tuple[str, ...]], labels: list[str] | None, kind: Kind
    ) -> dict[str, Any]:
        """All that is needed to build the model and its tokenizer again without a download."""
        keys = {"max_length": self.max_length, "tokenizer": self.tokenizer}
        facts: dict[str, Any] = {"pairs": len(texts[0]) > 1, "keys": keys}
        if self.finished:
            encoder, facts["reads"] = self._finished_encoder(model)
        elif model not in self.models and ":" not in model:
            config, most = pretrained.fetch_config(model)
            encoder = self._published_encoder(model, min(most, self.max_length))
            facts |= _network_facts(model, config, encoder, labels, kind)
        elif self.tokenizer:
            encoder = self._published_encoder(model, self.max_length)
        else:
            encoder = Encoder.of_words((text for row in texts for text in row), self.max_length)
        return facts | {"tokenizer": asdict(encoder), "vocabulary": encoder.size}

    def _finished_encoder(self, model: str) -> tuple[Encoder, str]:
        if self.tokenizer:
            return self._published_encoder(model, self.max_length), "ids"
        file = ModelFile.named(model)
        beside = file.path.with_name("tokenizer.json") if file and file.kind == "ONNX" else None
        if beside and beside.is_file():
            return Encoder.of_file(beside, self.max_length), "ids"
        return Encoder.of_bytes(), "strings"


def _network_facts(
    model: str, config: Any, encoder: Encoder, labels: list[str] | None, kind: Kind
) -> dict[str, Any]:
    """Without `labels`, a published model keeps its own head."""
    names, facts, network = label_names(config), dict[str, Any](), dict[str, Any]()
    if labels is None:
        labels, kind = names or [str(n) for n in range(config.num_labels)], "classes"
        facts["classes"], network["names"], matched = len(labels), names, Matched.as_given(labels)
    else:
        matched, names = _head_for(labels, names, kind)
    theirs, ours = first_few(names or []), first_few(labels)
    misfit = f"{model} tells {theirs} apart, but the data's labels are {ours}."
    network |= {
        "source": model,
        "misfit": None if matched else misfit,
        "width": getattr(config, "hidden_size", 768),
        "config": pretrained.described(
            config, matched.classes if matched else labels, encoder, kind
        ),
    }
    return facts | {"label_names": names if matched else None, "network": network}


def _head_for(
    labels: list[str], names: list[str] | None, kind: Kind
) -> tuple[Any, list[str] | None]:
    """How the labels fit a head with these names, if they do, and the names that it keeps."""
    if kind != "classes":  # A head serves only if it has these very outputs.
        same = names is None or sorted(names) == sorted(labels) or len(names) == 1
        names = names if kind == "sets" and same else None
        return Matched.as_given(names or labels) if same else None, names
    if names and len(ClassNames(names).named(labels)) < len(labels):
        return None, names  # Numbers are matched later, by the model's answers.
    return match(labels, names) if names else Matched.as_given(labels), names
