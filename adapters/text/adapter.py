"""The text adapter."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from os.path import expanduser
from pathlib import Path
from typing import Any, ClassVar

from torch import nn

from toughen.core import (
    Adapter,
    Classification,
    Corruption,
    Lexicon,
    Samples,
    Splits,
    Task,
    ToughenError,
    Unlabelled,
)

from ..shared.classes import first_few
from ..shared.division import Division
from ..shared.keys import ignored_keys
from ..shared.outside.files import kind_of, model_file
from ..shared.outside.names import named_outputs
from ..shared.outside.whole import Whole
from ..shared.schedule import HARDENING, suggested_training
from ..shared.tables.formats import read_text, suffix_of
from ..shared.targets.kinds import Kind
from ..shared.targets.labeller import Labeller, label_keys
from . import adoption, pretrained
from .columns import Columns, Layout, Passage
from .corpus import Corpus, from_hub, from_path
from .encoder import Encoder
from .labels import Matched, label_names, match
from .models import LSTM
from .texts import Texts
from .typos import RandomTypos
from .words import Words


class Text(Adapter):
    """Texts, or pairs of texts.

    Args:
        path: A table, a folder of tables named after their splits, or class folders of .txt files.
        name: A data set on the Hugging Face hub, for when there is no path.
        config: Which of its configurations.
        split: The split to report on, such as dev. By default test, or dev if test has no labels.
            Or else the column that holds the splits.
        text: The column of the texts, by its name or its number from 1.
        pair: The column of each sample's second text.
        label: The column of the labels, or several columns of targets.
        max_length: The most tokens in a sample, if the model can take so many.
        tokenizer: A published one, for an LSTM or a model of your own, in place of a word list.
        encoding: The encoding of text files.
        group: A column of sources, each of which stays on one side of a split.
        fold: The fold to report on.
        same_groups: Whether a source may be on both sides of a split, and none is looked for.
        skip_bad: Whether to go on if most samples have no label.
    """

    models: ClassVar = {"lstm": LSTM}
    published = pretrained.Pretrained
    _later_keys = ("group", "fold", "same_groups", "skip_bad")

    def __init__(
        self,
        path: Path | None = None,
        *,
        name: str | None = None,
        config: str | None = None,
        split: str | None = None,
        text: str | None = None,
        pair: str | None = None,
        label: str | Sequence[str] | None = None,
        max_length: int = 512,
        tokenizer: str | None = None,
        encoding: str = "utf-8",
        group: str | None = None,
        fold: int | str | None = None,
        same_groups: bool = False,
        skip_bad: bool = False,
    ) -> None:
        if max_length < 1:
            raise ToughenError(f"max_length must be 1 or more, not {max_length}.")
        self.path, self.name, self.config = path and Path(expanduser(path)), name, config
        first, further = label_keys(label)
        division = Division(group, split, fold, same_groups, skip_bad)
        self.split = split
        self.columns = Columns(text, pair, first, further=further, division=division)
        self.max_length, self.tokenizer, self.encoding = max_length, tokenizer, encoding
        self._encoder_keys = {"max_length": max_length, "tokenizer": tokenizer}

    def read(self) -> Splits:
        return self.read_for("lstm", None)

    def read_for(self, model: str, facts: Mapping[str, Any] | None) -> Splits:
        corpus = self._corpus(facts)
        corpus.divide(needed=True)
        train, test = corpus.train_and_test(self.split)
        source, given = Path(corpus.source), [row.label or "" for row in train]
        labeller, division = corpus.columns.labeller, corpus.columns.division
        groups = [[row.mark.group for row in side] for side in (train, test)]
        if not test:
            division.require_separable(groups[0], labeller.strata(given), source)
        notes = corpus.notes + labeller.remarks(given, source)
        labels, kind = corpus.order or labeller.classes(given), labeller.kind or "classes"
        layout = corpus.columns.trained and asdict(corpus.columns.trained)
        facts = dict(facts or self._facts(model, train, labels, kind) | {"layout": layout})
        facts |= division.facts
        self._require_same_encoder(facts)
        names = facts.get("label_names")
        if not labeller.of_classes:
            labels, names = names or labels, None
        matched = (names and match(labels, names)) or Matched.as_given(labels)
        read_as = {label: matched.classes[n] for label, n in matched.numbers.items()}
        if any(label != name for label, name in read_as.items()):
            pairs = ", ".join(f"{label} as {name}" for label, name in read_as.items())
            notes.append(f"The labels are read as the model's classes: {pairs}.")
        encoder, samples = Encoder(**facts["tokenizer"]), []
        parts = {"training texts": train, "test texts": test} if test else {"texts": train}
        for part, rows in parts.items():
            _require_form(rows, facts, source)
            given = [row.label or "" for row in rows]
            numbers = [matched.numbers[labels[n]] for n in labeller.numbers(given, labels, source)]
            texts = _samples(encoder, rows, numbers)
            samples.append(labeller.attach(texts, given, labels, source))
            notes += texts.truncation(part, encoder.limit)
        tested, leaks = samples[1] if test else None, division.leaks(groups[0], groups[1], "texts")
        return Splits(samples[0], tested, matched.classes, facts, notes, kind, leaks)

    def read_all(
        self, model: str, facts: Mapping[str, Any] | None, test_only: bool = False
    ) -> Splits:
        if (file := model_file(model)) and kind_of(file) in ("pt2", "torch"):
            raise ToughenError(
                f"{file.name} shows no embeddings to attack, and takes no strings. Give a folder "
                "from save_pretrained, a name on the Hugging Face hub, an ONNX file with its "
                "tokenizer.json, or file.py:name."
            )
        corpus = self._corpus(facts, whole=True)
        corpus.divide(needed=test_only)
        splits, labeller = corpus.everything(self.split), corpus.columns.labeller
        whole = Whole.of(
            splits,
            lambda row: row.label,
            test_only,
            labeller,
            corpus.columns.division,
            corpus.training,
        )
        if not (rows := whole.items):
            raise ToughenError(f"{corpus.source} holds no text; give it one on each line.")
        whole = replace(
            whole, classes=corpus.order if whole.classes and corpus.order else whole.classes
        )
        if facts is None:
            layout = corpus.columns.trained and asdict(corpus.columns.trained)
            facts = self._facts(model, corpus.splits.get("train") or rows, None) | {
                "layout": layout
            }
        self._require_same_encoder(facts)
        _require_form(rows, facts, Path(corpus.source))
        encoder = Encoder(**facts["tokenizer"])
        texts = _samples(encoder, rows, whole.numbers)
        source = self.tokenizer or facts.get("network", {}).get("source")
        tokens = f"the tokenizer of {source}" if source else "a list of the training data's words"
        tokens = "the tokenizer beside it" if "reads" in facts and not source else tokens
        note = f"Texts are read with {tokens}, up to {encoder.limit} tokens."
        if facts.get("reads") == "strings":
            note = "The model is given a list of the texts as they are."
        notes = [*corpus.notes, note, *texts.truncation("texts", encoder.limit)]
        leaks = whole.leaks(lambda row: row.mark.group, lambda row: row.texts, "texts")
        return whole.splits(texts, facts, notes, leaks)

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

    def read_new(self, path: Path, classes: Sequence[str], facts: Mapping[str, Any]) -> Unlabelled:
        """A .txt file has a text on each line, or a pair with a tab between them."""
        if suffix_of(path) == ".txt":
            lines = [line.strip() for line in read_text(path, self.encoding).split("\n")]
            cells = [line.split("\t") if facts["pairs"] else [line] for line in lines if line]
            rows, notes = [Passage(tuple(texts)) for texts in cells], list[str]()
        else:
            columns = replace(self.columns, trained=facts["layout"] and Layout(**facts["layout"]))
            found = columns.read(columns.load(path, self.encoding), classes, labelled=False)
            rows, notes = found.rows, found.notes
        if not rows:
            raise ToughenError(f"{path} holds no text; give it one on each line.")
        _require_form(rows, facts, path)
        encoder = Encoder(**facts["tokenizer"])
        texts = Texts.of(encoder, [row.texts for row in rows], [0] * len(rows))
        return Unlabelled(texts, notes + texts.truncation(f"texts of {path.name}", encoder.limit))

    @staticmethod
    def adopt(
        model: nn.Module, data: Any, tokenizer: Any, task: Task | None = None
    ) -> tuple[nn.Module, Samples]:
        """A user's own model and data, as `evaluate` and `fit` need them."""
        return adoption.adopt(model, data, tokenizer, task or Classification())

    def _require_same_encoder(self, facts: Mapping[str, Any]) -> None:
        for key, stored in facts["keys"].items():
            if self._encoder_keys[key] != stored:
                raise ToughenError(
                    f"The run's tokenizer was made with data.{key}={stored}, and is part of its "
                    "model. Leave that key out, or start a new run with it."
                )

    def _corpus(self, facts: Mapping[str, Any] | None = None, whole: bool = False) -> Corpus:
        given = self.columns.division
        division = given.as_audited(facts) if whole else given.as_trained(facts)
        columns = replace(self.columns, labeller=Labeller(self.target_kind), division=division)
        layout = (facts or {}).get("layout")
        if layout and layout.get("keys") == columns.keys:  # Other data is read by these names.
            columns = replace(columns, trained=Layout(**layout))
        if self.path is not None:
            corpus = from_path(self.path, columns, self.encoding, whole)
            hub = {"name": self.name, "config": self.config}
            corpus.notes += ignored_keys("data.path is read instead", **hub)
            return corpus
        if self.name is None:
            raise ToughenError(
                "data.path has no value; set it to a table of texts and labels, or set data.name "
                "to a data set on the Hugging Face hub."
            )
        return from_hub(self.name, self.config, columns, self.encoding, whole)

    def _published_encoder(self, model: str, limit: int) -> Encoder:
        if self.tokenizer is None:
            return pretrained.fetch_encoder(model, limit)
        remedy = "Set data.tokenizer to a name on the Hugging Face hub, or to a tokenizer's folder."
        return pretrained.fetch_encoder(self.tokenizer, limit, remedy)

    def _facts(
        self, model: str, train: list[Passage], labels: list[str] | None, kind: Kind = "classes"
    ) -> dict[str, Any]:
        """All that is needed to build the model and its tokenizer again without a download.

        Without `labels`, a published model keeps its own head.
        """
        facts: dict[str, Any] = {"pairs": len(train[0].texts) > 1, "keys": self._encoder_keys}
        own = model in self.models or ":" in model
        beside = (file := model_file(model)) and file.with_name("tokenizer.json")
        if self._queried and self.tokenizer:
            encoder, facts["reads"] = self._published_encoder(model, self.max_length), "ids"
        elif self._queried and file and beside and beside.is_file() and kind_of(file) == "ONNX":
            encoder, facts["reads"] = Encoder.of_file(beside, self.max_length), "ids"
        elif self._queried:
            encoder, facts["reads"] = Encoder.of_bytes(), "strings"
        elif own and self.tokenizer:
            encoder = self._published_encoder(model, self.max_length)
        elif own:
            encoder = Encoder.of_words((t for row in train for t in row.texts), self.max_length)
        else:
            config, most = pretrained.fetch_config(model)
            encoder = self._published_encoder(model, min(most, self.max_length))
            names, as_it_is = label_names(config), labels is None
            labels = [str(n) for n in range(config.num_labels)] if labels is None else labels
            labels = names if as_it_is and names else labels
            matched = match(labels, names) if names and not as_it_is else Matched.as_given(labels)
            if names and not as_it_is and len(named_outputs(labels, names)) < len(labels):
                matched = None  # Numbers are matched later, by the model's answers.
            if kind != "classes":  # A head serves only if it has these very outputs.
                same = names is None or sorted(names) == sorted(labels) or len(names) == 1
                names = names if names and kind == "sets" and same else None
                matched = Matched.as_given(names or labels) if same else None
            classes = matched.classes if matched else labels
            theirs, ours = first_few(names or []), first_few(labels)
            misfit = f"{model} tells {theirs} apart, but the data's labels are {ours}."
            facts["label_names"] = names if matched else None
            facts["network"] = {
                "source": model,
                "misfit": None if matched else misfit,
                "width": getattr(config, "hidden_size", 768),
                "config": pretrained.described(config, classes, encoder, kind),
            }
            if as_it_is:
                facts["classes"], facts["network"]["names"] = len(classes), names
        return facts | {"tokenizer": asdict(encoder), "vocabulary": encoder.size}


def _samples(encoder: Encoder, rows: Sequence[Passage], numbers: Sequence[int]) -> Texts:
    groups = [row.mark.group for row in rows]
    texts = Texts.of(encoder, [row.texts for row in rows], numbers, [g or None for g in groups])
    return texts.with_places(file=[r.file for r in rows], row=[r.row for r in rows], group=groups)


def _require_form(rows: list[Passage], facts: Mapping[str, Any], source: Path) -> None:
    if any(len(row.texts) != 1 + facts["pairs"] for row in rows):
        form = "a pair of texts" if facts["pairs"] else "one text"
        raise ToughenError(
            f"The model takes {form}, which not every sample of {source} has; check its columns, "
            "and data.text and data.pair."
        )
