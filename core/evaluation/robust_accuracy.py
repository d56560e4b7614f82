"""Measures the robust accuracy under one threat."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain

import torch
from torch import Tensor, nn

from ..attacks.problem import Convergence
from ..batch import Batch, end_to_end
from ..data.inputs import positions
from ..errors import ToughenError
from ..models.black_box import BlackBoxError
from ..task import is_classification
from ..threats.discrete import Choices, Piece
from .baselines import with_baseline_checks
from .box_runner import BoxRunner
from .examples import Example, examples_in, fewest
from .job import Columns, EvalJob
from .probing.box_under_test import BoxUnderTest, under_test
from .probing.isolation import isolated
from .probing.model_under_test import ModelUnderTest
from .probing.setup_checks import with_budget_doubt
from .results import AttackRecord, Evaluation, Point, Score
from .runner import Outcomes, Records, Runner
from .sentences import with_sentences
from .suites.base import AttackSuite, Suite
from .suites.verify import verify_in
from .suites.verify_runner import Prover
from .targeted import toward_target
from .worst_cases import WorstCases, measure_names, with_figures

# Samples of the target class hold without an attack. Above this share they make the figure.
MOST_ON_TARGET = 0.75


def attack(
    job: EvalJob,
    suite: Suite,
    eps: float | Sequence[float] = (),
    *,
    transfer: nn.Module | None = None,
    attacker: nn.Module | None = None,
    published: bool = False,
    title: str | None = None,
) -> Evaluation:
    """See `evaluate`. A `published` attack isn't followed by a longer one, however far it got."""
    assert isinstance(suite, AttackSuite)
    threat, seed, began = job.threat, job.seed, time.perf_counter()
    further = torch.as_tensor(eps, dtype=torch.float64).flatten().tolist()
    levels = sorted({threat.level, *further})
    for level in levels:
        threat.at(level)  # Refuses a budget that makes no sense.
    gathered, worst, source, failure = Columns(job), [], None, None
    examples, tasked = list[Example](), not is_classification(job.task)
    edits, pieces = threat.attack_family == "discrete", list[list[list[Piece]]]()
    label = f"Attacking ({title or (threat.describe()['name'] if edits else suite.name)})"
    with job.opened(label) as (model, first, chunks, advance), ExitStack() as stack:
        region = threat.at(levels[-1]).bind(first)
        probed = partial(under_test, batch=first, region=region, batch_size=job.batch_size)
        tested = probed(model, precision=job.precision, target=job.target)
        if transfer is not None:
            second = _second(transfer, first, seed, stack)
            source = probed(second, precision="float32", target=job.target)
        if attacker is not None:
            tested.known_as(probed(_second(attacker, first, seed, stack), precision=job.precision))
        names = measure_names(tested, first)
        kind = BoxRunner if isinstance(tested, BoxUnderTest) else Runner
        runner = kind(tested, source, job, suite, levels, published)
        prover = Prover(proofs, job, tested, first) if (proofs := verify_in(suite)) else None

        def gather(chunk: Batch, outcomes: Outcomes, cases: WorstCases | None = None) -> None:
            found = outcomes._asdict()
            inputs = found.pop("adversarial")
            found |= {"wanted": job.target.at(chunk)} if job.target else {}
            if isinstance(region, Choices):
                found["editable"] = region.counts.any(1)
                pieces.append(region.pieces(inputs))
                inputs = region.candidates.edited(chunk, inputs).x
            else:
                found["distortion"] = _distortion(chunk, inputs)
            if cases:
                found |= cases.columns(job.labelled)
                found |= cases.scored("bounded", prover.worst_outputs(chunk)) if prover else {}
            gathered.add(**found, **tested.columns(chunk))
            held = outcomes.breaking_eps > threat.level
            shown = examples_in(chunk, inputs, outcomes.predicted, outcomes.attacked, held, found)
            examples[:] = fewest(examples + shown)
            if job.keep_adversarial:
                worst.append(inputs.cpu())

        try:
            for chunk in chunks:
                runner.begin(chunk, advance)
                region = threat.bind(chunk)
                cases = WorstCases(tested, chunk, levels, threat.level, region) if tasked else None
                steps = cases.search(runner) if cases else runner.run(chunk)
                if job.target:
                    steps = toward_target(tested, runner.run, region, chunk)
                for outcomes in steps:  # noqa: B007
                    runner.advance_level()
                outcomes = cases.outcomes if cases else outcomes
                if prover:
                    outcomes = prover.run(chunk, outcomes, levels, advance)
                if prover and cases:
                    cases.enter(outcomes.adversarial, threat.level)
                    outcomes = cases.settled(outcomes)
                gather(chunk, outcomes, cases)
        except BlackBoxError as error:
            failure = error
            tested.seen.add("interrupted")
            if isinstance(runner, BoxRunner) and (so_far := runner.so_far()):
                gather(runner.batch, so_far)
            if not gathered.chunks or job.shard:
                raise

    columns, worst = gathered.whole(), job.pooled(worst)
    if job.target and (columns["wanted"] == columns["labels"]).double().mean() > MOST_ON_TARGET:
        tested.seen.add("nothing-to-target")
    if not threat.level:
        tested.seen.add("zero-budget")
    tested.pool(job)
    records, sweeps = runner.records, sum(job.from_others(runner.sweeps), runner.sweeps)
    _pool(records, job)
    labels, predicted, breaking = (columns[n] for n in ("labels", "predicted", "breaking_eps"))
    adversarial = job.in_order(end_to_end(worst)) if worst else None
    curve = [Point(level, Score.of(breaking > level, labels, tested.classes)) for level in levels]
    broke = (predicted == labels) & (breaking <= threat.level)
    result = Evaluation(
        suite=suite.name,
        threat=job.described,
        seed=seed,
        clean=Score.of(predicted == labels, labels, tested.classes),
        robust=curve[levels.index(threat.level)].robust,
        curve=curve,
        attacks=_with_clean_passes(records, tested, len(labels), int((predicted != labels).sum())),
        warnings=tested.warnings(labels, predicted),
        seconds=time.perf_counter() - began,
        labels=labels,
        survived=breaking > threat.level,
        predicted=predicted,
        attacked=columns["attacked"],
        breaking_eps=breaking,
        adversarial=adversarial,
        title=title,
        success=_success(columns, tested.classes) if job.target else None,
        convergence=sum(sweeps, Convergence()) if sweeps else None,
        distortion=float(columns["distortion"][broke].mean())
        if broke.any() and not edits
        else None,
        labelled=job.labelled,
        _examples=fewest([*examples, *chain.from_iterable(job.from_others(examples))]),
    )
    if edits:
        read = list(chain.from_iterable(job.pooled(pieces)))
        read = [read[row] for row in job.in_order(torch.arange(len(read))).tolist()]
        result = with_sentences(result, threat, read, columns["editable"], positions(job.data))
    result = tested.completed(result, columns, job)
    result = prover.concluded(result) if prover else result
    if tasked:
        result = with_figures(result, job, names, columns)
    result = with_budget_doubt(with_baseline_checks(result, job.task, first))
    if failure is not None:
        failure.result = result
        raise failure
    return result


def _success(columns: dict[str, Tensor], classes: int) -> Score | None:
    others = columns["labels"] != columns["wanted"]
    if not others.any():
        return None
    reached = columns["attacked"] == columns["wanted"]
    return Score.of(reached[others], columns["labels"][others], classes)


def _pool(records: Records, job: EvalJob) -> None:
    for others in job.from_others(records):
        for key, other in others.items():
            if (ours := records.setdefault(key, other)) is not other:
                for count in ("attacked", "broken", "forward", "backward", "seconds"):
                    setattr(ours, count, getattr(ours, count) + getattr(other, count))


def _distortion(clean: Batch, attacked: Tensor) -> Tensor:
    valid = torch.ones_like(attacked) if clean.valid is None else clean.valid.expand_as(attacked)
    return (attacked - clean.x).abs().flatten(1).sum(1) / valid.flatten(1).sum(1).clamp_min(1)


def _second(model: nn.Module, chunk: Batch, seed: int, stack: ExitStack) -> nn.Module:
    if chunk.tokens is not None or chunk.lexicon is not None:
        raise ToughenError(
            "Two models don't share their embeddings, so nothing can transfer between them; leave "
            "out transfer and attacker."
        )
    return stack.enter_context(isolated(model, chunk.x.device, seed))


def _with_clean_passes(
    records: Records, tested: ModelUnderTest, n: int, wrong: int
) -> list[AttackRecord]:
    """The records by budget, after one for all the passes that no attack made."""
    attacks = sorted(records.values(), key=lambda record: record.eps)
    forward = tested.passes.forward - sum(record.forward for record in attacks)
    backward = tested.passes.backward - sum(record.backward for record in attacks)
    return [AttackRecord("clean", 0.0, n, wrong, forward, backward), *attacks]
