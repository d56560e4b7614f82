"""The one evaluator."""

import time
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..attacks.base import require_positive
from ..batch import Batch
from ..data import Samples, by_length, length_order
from ..errors import ToughenError
from ..model import evaluating, placement
from ..precision import Precision
from ..progress import Progress
from ..randomness import seeded
from ..sources import Data, adopted, count, stream
from ..threats import Threat, WordSwaps
from ..tokens import Lexicon, embedded, holds_tokens
from .borrowing import borrowed
from .examination import Examination, Records
from .findings import CHANCE, FINDINGS
from .results import AttackRecord, Evaluation, Point, Score
from .rewording import NEARBY, Rewording
from .subject import Subject
from .suites import Suite, attacks_of, name_of

# Attacks work on a chunk at a time, which bounds their memory whatever the size of the data.
CHUNK_SAMPLES, CHUNK_ELEMENTS = 2048, 2**22


def evaluate(
    model: nn.Module,
    data: Data,
    threat: Threat,
    *,
    suite: Suite = "fast",
    eps: float | Sequence[float] = (),
    batch_size: int = 128,
    mask: Tensor | None = None,
    axes: str | None = None,
    tokenizer: Any = None,
    transfer: nn.Module | None = None,
    attacker: nn.Module | None = None,
    keep_adversarial: bool = False,
    precision: Precision = "auto",
    seed: int = 0,
    progress: Progress | None = None,
) -> Evaluation:
    """Attack a classifier, and count the samples that it gets right whatever is tried.

    The model is attacked in eval mode on its own device, and is left as it was.

    Args:
        data: (x, y), a Dataset or a DataLoader. Labels are class numbers from 0.
        suite: "fast", "pgd" (PGD-20), "auto" (AutoAttack), or attacks of your own choosing.
        eps: Further budgets, for a curve.
        batch_size: The most samples in one pass through the model.
        mask: True where the inputs hold data. Nothing else is perturbed.
        axes: The inputs' axes after the first, such as "CHW".
        tokenizer: For a transformers model. `data` then holds texts or token ids, and labels.
        transfer: A second model, whose adversarial inputs are tried on this one too.
        attacker: The model as a limited attacker knows it. Attacks then search on this one alone,
            so the figure is not the model's robust accuracy.
        keep_adversarial: Whether to return each sample's worst input.
        precision: "float32" keeps bfloat16 out of the search. Verdicts never use it.
    """
    if not isinstance(model, nn.Module) or not isinstance(threat, Threat):
        raise ToughenError(
            "Call evaluate(model, data, threat) with an nn.Module and, say, LInf(0.1)."
        )
    require_positive(batch_size=batch_size)
    suite_name, began = name_of(suite), time.perf_counter()
    further = torch.as_tensor(eps, dtype=torch.float64).flatten().tolist()
    levels = sorted({threat.level, *further})
    for level in levels:
        threat.at(level)  # Refuses a budget that makes no sense.
    progress = progress or Progress()
    model, data = adopted(model, data, tokenizer)
    lexicon, order = _lexicon(data, threat), None
    if isinstance(data, Samples) and data.lengths is not None:
        order, data = length_order(data).argsort(), by_length(data)
    records: Records = {}
    # Not tensors: small ones that outlive a chunk pin its freed memory, which then adds up.
    columns: list[array] = [array(kind) for kind in "qqqd"]
    worst = []
    subject = source = None
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(seeded(torch.device("cpu"), seed, "data"))
        progress.start(f"Attacking ({'word swaps' if lexicon else suite_name})", count(data))
        batches = stream(data, batch_size, mask, axes)
        for chunk in _chunks(map(partial(_placed, model=model, threat=threat), batches)):
            if subject is None:
                device = chunk.x.device
                region = (NEARBY if lexicon else threat.at(levels[-1])).bind(chunk)
                model = stack.enter_context(borrowed(model, device, seed))
                subject = Subject(model, chunk, region, batch_size, precision)
                if transfer is not None:
                    source = Subject(
                        _second(transfer, chunk, seed, stack), chunk, region, batch_size, "float32"
                    )
                if attacker is not None:
                    known = _second(attacker, chunk, seed, stack)
                    subject.known_as(Subject(known, chunk, region, batch_size, precision))
                attacks = attacks_of(suite, "random-model" in subject.seen, threat)
            if lexicon and isinstance(threat, WordSwaps):
                steps = Rewording(subject, lexicon, chunk, seed, records).run(threat, levels, suite)
            else:
                examination = Examination(subject, source, chunk, seed, records)
                steps = examination.run(threat, levels, attacks)
            for outcomes in steps:  # noqa: B007
                progress.advance(len(chunk) / len(levels))
            for column, values in zip(columns, outcomes, strict=False):
                column.extend(values.tolist())
            if keep_adversarial:
                worst.append(outcomes.adversarial.cpu())
    if subject is None:
        raise ToughenError("The data holds no samples.")

    rows = slice(None) if order is None else order
    labels, predicted, attacked = (torch.tensor(column)[rows] for column in columns[:3])
    breaking, classes = torch.tensor(columns[3], dtype=torch.float64)[rows], subject.classes
    adversarial, sentences = _joined(worst)[rows] if keep_adversarial else None, None
    if lexicon and adversarial is not None and isinstance(data, Samples):
        pairs = zip(data.positions()[rows].tolist(), adversarial, strict=True)
        pieces = (lexicon.rewritten(index, tokens) or [] for index, tokens in pairs)
        sentences = ["".join(text for text, _ in sentence) for sentence in pieces]
    if len(predicted.unique()) == 1 and len(labels.unique()) > 1:
        subject.seen.add("constant-model")
    tally = subject.tally.items()
    subject.seen |= {code for (code, _), n in tally if n > max(1, CHANCE[code] * len(labels))}
    curve = [Point(level, Score.of(breaking > level, labels, classes)) for level in levels]
    return Evaluation(
        suite=suite_name,
        threat=threat.describe(),
        seed=seed,
        clean=Score.of(predicted == labels, labels, classes),
        robust=curve[levels.index(threat.level)].robust,
        curve=curve,
        attacks=_with_clean_passes(records, subject, len(labels), int((predicted != labels).sum())),
        warnings=[caution for code, caution in FINDINGS.items() if code in subject.seen],
        seconds=time.perf_counter() - began,
        labels=labels,
        survived=breaking > threat.level,
        predicted=predicted,
        attacked=attacked,
        breaking_eps=breaking,
        adversarial=adversarial,
        sentences=sentences,
    )


def _second(model: nn.Module, chunk: Batch, seed: int, stack: ExitStack) -> nn.Module:
    if chunk.tokens is not None:
        raise ToughenError(
            "Two models don't share their embeddings, so nothing can transfer between them; leave "
            "out transfer and attacker."
        )
    return stack.enter_context(borrowed(model, chunk.x.device, seed))


def _lexicon(data: Data, threat: Threat) -> Lexicon | None:
    """The data's lexicon, if the threat needs one."""
    if not isinstance(threat, WordSwaps):
        return None
    if not isinstance(data, Samples) or data.lexicon is None:
        raise ToughenError(
            "Word swaps need the samples' text. Use the text adapter, or pass texts and tokenizer=."
        )
    return data.lexicon


def _chunks(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Neighbouring batches of one shape, joined up to the size of a chunk."""
    held: list[Batch] = []
    samples = 0
    for batch in batches:
        most = min(CHUNK_SAMPLES, CHUNK_ELEMENTS // max(1, batch.x.shape[1:].numel()))
        if held and (samples + len(batch) > most or batch.x.shape[1:] != held[0].x.shape[1:]):
            yield Batch.join(held)
            held, samples = [], 0
        held.append(batch)
        samples += len(batch)
    if held:
        yield Batch.join(held)


def _placed(batch: Batch, model: nn.Module, threat: Threat) -> Batch:
    """The checked batch, on the model's device and in its precision, or float32 if that is more."""
    device, dtype = placement(model)
    if holds_tokens(model, batch):
        with torch.no_grad(), evaluating(model):
            batch = embedded(model, batch.to(device or batch.x.device))
    threat.check(batch)
    batch = batch.to(device or batch.x.device)
    return replace(batch, x=batch.x.to(torch.promote_types(dtype or batch.x.dtype, torch.float32)))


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
