"""Measures the robust accuracy under one threat."""

import time
from collections.abc import Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from ..batch import Batch
from ..data.samples import Samples
from ..errors import ToughenError
from ..threats.words import WordSwaps
from .job import Columns, Trial
from .probing.isolation import borrowed
from .probing.model_under_test import Subject
from .results import AttackRecord, Evaluation, Point, Score
from .runner import Examination, Records
from .suites.standard import Suite, attacks_of, name_of
from .word_swaps import NEARBY, Rewording


def attack(
    trial: Trial,
    suite: Suite,
    eps: float | Sequence[float] = (),
    *,
    transfer: nn.Module | None = None,
    attacker: nn.Module | None = None,
    published: bool = False,
    title: str | None = None,
) -> Evaluation:
    """See `evaluate`. A `published` attack isn't followed by a longer one, however far it got."""
    threat, seed, began = trial.threat, trial.seed, time.perf_counter()
    further = torch.as_tensor(eps, dtype=torch.float64).flatten().tolist()
    levels = sorted({threat.level, *further})
    for level in levels:
        threat.at(level)  # Refuses a budget that makes no sense.
    lexicon = trial.lexicon if isinstance(threat, WordSwaps) else None
    if isinstance(threat, WordSwaps) and lexicon is None:
        raise ToughenError(
            "Word swaps need the samples' text. Use the text adapter, or pass texts and tokenizer=."
        )
    records: Records = {}
    gathered, worst, source = Columns(trial), [], None
    label = f"Attacking ({title or ('word swaps' if lexicon else name_of(suite))})"
    with trial.opened(label) as (model, first, chunks), ExitStack() as stack:
        region = (NEARBY if lexicon else threat.at(levels[-1])).bind(first)
        subject = Subject(model, first, region, trial.batch_size, trial.precision)
        if transfer is not None:
            second = _second(transfer, first, seed, stack)
            source = Subject(second, first, region, trial.batch_size, "float32")
        if attacker is not None:
            known = _second(attacker, first, seed, stack)
            subject.known_as(Subject(known, first, region, trial.batch_size, trial.precision))
        attacks = attacks_of(suite, "random-model" in subject.seen, threat)
        for chunk in chunks:
            if lexicon and isinstance(threat, WordSwaps):
                steps = Rewording(subject, lexicon, chunk, seed, records).run(threat, levels, suite)
            else:
                examination = Examination(subject, source, chunk, seed, records, published)
                steps = examination.run(threat, levels, attacks)
            for outcomes in steps:  # noqa: B007
                trial.progress.advance(len(chunk) / len(levels))
            found = outcomes._asdict()
            inputs = found.pop("adversarial")
            gathered.add(**found, **({} if lexicon else {"distortion": _distortion(chunk, inputs)}))
            if trial.keep_adversarial:
                worst.append(inputs.cpu())

    columns, worst = gathered.whole(), trial.pooled(worst)
    subject.pool(trial)
    _pool(records, trial)
    labels, predicted, breaking = (columns[n] for n in ("labels", "predicted", "breaking_eps"))
    adversarial, sentences = trial.in_order(_joined(worst)) if worst else None, None
    if lexicon and adversarial is not None and isinstance(trial.data, Samples):
        pairs = zip(trial.data.positions().tolist(), adversarial, strict=True)
        pieces = (lexicon.rewritten(index, tokens) or [] for index, tokens in pairs)
        sentences = ["".join(text for text, _ in sentence) for sentence in pieces]
    curve = [Point(level, Score.of(breaking > level, labels, subject.classes)) for level in levels]
    fell = (predicted == labels) & (breaking <= threat.level)
    return Evaluation(
        suite=name_of(suite),
        threat=threat.describe(),
        seed=seed,
        clean=Score.of(predicted == labels, labels, subject.classes),
        robust=curve[levels.index(threat.level)].robust,
        curve=curve,
        attacks=_with_clean_passes(records, subject, len(labels), int((predicted != labels).sum())),
        warnings=subject.warnings(labels, predicted),
        seconds=time.perf_counter() - began,
        labels=labels,
        survived=breaking > threat.level,
        predicted=predicted,
        attacked=columns["attacked"],
        breaking_eps=breaking,
        adversarial=adversarial,
        sentences=sentences,
        title=title,
        distortion=float(columns["distortion"][fell].mean())
        if fell.any() and not lexicon
        else None,
    )


def _pool(records: Records, trial: Trial) -> None:
    for others in trial.from_others(records):
        for key, other in others.items():
            if (ours := records.setdefault(key, other)) is not other:
                for count in ("attacked", "broken", "forward", "backward", "seconds"):
                    setattr(ours, count, getattr(ours, count) + getattr(other, count))


def _distortion(clean: Batch, attacked: Tensor) -> Tensor:
    valid = torch.ones_like(attacked) if clean.valid is None else clean.valid.expand_as(attacked)
    return (attacked - clean.x).abs().flatten(1).sum(1) / valid.flatten(1).sum(1).clamp_min(1)


def _second(model: nn.Module, chunk: Batch, seed: int, stack: ExitStack) -> nn.Module:
    if chunk.tokens is not None:
        raise ToughenError(
            "Two models don't share their embeddings, so nothing can transfer between them; leave "
            "out transfer and attacker."
        )
    return stack.enter_context(borrowed(model, chunk.x.device, seed))


def _with_clean_passes(
    records: Records, subject: Subject, n: int, wrong: int
) -> list[AttackRecord]:
    """The records by budget, after one for all the passes that no attack made."""
    attacks = sorted(records.values(), key=lambda record: record.eps)
    forward = subject.passes.forward - sum(record.forward for record in attacks)
    backward = subject.passes.backward - sum(record.backward for record in attacks)
    return [AttackRecord("clean", 0.0, n, wrong, forward, backward), *attacks]


def _joined(parts: list[Tensor]) -> Tensor:
    """Chunks end to end. Where their shapes differ, zeros pad them to the largest."""
    shape = [max(sizes) for sizes in zip(*(part.shape[1:] for part in parts), strict=True)]
    padded = []
    for part in parts:
        missing = [full - size for full, size in zip(shape, part.shape[1:], strict=True)]
        padded.append(nn.functional.pad(part, [n for gap in reversed(missing) for n in (0, gap)]))
    return torch.cat(padded)
