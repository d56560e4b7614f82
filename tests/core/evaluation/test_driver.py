"""One driver runs every suite's stages, and one merge joins what they find."""

from dataclasses import replace

import pytest
import torch

from helpers import Linear, codes, labelled_by, splitting_threat, worst_margin
from toughen.core import (
    FGSM,
    PGD,
    AttackSuite,
    BlackBox,
    BlackBoxError,
    Certify,
    Corruptions,
    GateFailure,
    LInf,
    MultiLabel,
    Progress,
    RayS,
    Square,
    Verify,
    evaluate,
    require,
)
from toughen.core.data.inputs import as_samples, with_task
from toughen.core.evaluation.job import EvalJob
from toughen.core.evaluation.outcomes import Outcomes
from toughen.core.evaluation.robust_accuracy import attack
from toughen.core.evaluation.suites.choice import as_suite

MODEL = Linear((12,), 3)
X, Y = labelled_by(MODEL, (12,), 12)
THREAT = splitting_threat(LInf, MODEL, X, Y)
EXACT = worst_margin(MODEL, X, Y, THREAT) < 0
DIMMED = Corruptions({"dim": lambda batch, level, noise: batch.with_inputs(batch.x - level)})
INF = torch.inf


def outcomes(index, breaking, attacked, **columns):
    zeros = torch.zeros(len(index), dtype=torch.long)
    found = Outcomes.of(zeros, zeros, torch.tensor(attacked), torch.tensor(breaking), 1)
    more = {name: torch.tensor(values) for name, values in columns.items()}
    return replace(found, index=torch.tensor(index), **more)


def test_a_merge_keeps_each_samples_worst_outcome():
    first = outcomes([3, 1, 2], [INF, 0.8, 1.5], [0, 1, 0])
    second = outcomes([0, 1, 3], [INF, 0.5, 0.9], [0, 2, 2])
    merged = first.merge(second, Outcomes.empty(), level=1)
    assert merged.index.tolist() == [0, 1, 2, 3] and merged.attacked.tolist() == [0, 1, 0, 2]
    assert merged.breaking_eps.tolist() == pytest.approx([INF, 0.5, 1.5, 0.9])
    assert merged.survived.tolist() == [True, False, True, False]


def test_a_proof_counts_for_its_own_samples_until_an_attack_refutes_it():
    proofs = outcomes([0, 1], [INF, INF], [0, 0], proved=[True, True], proved_eps=[1.0, 1.0])
    merged = outcomes([0, 1, 2], [INF, 0.5, INF], [0, 1, 0]).merge(proofs, level=1)
    assert merged.proved.tolist() == [True, False, False]
    assert merged.proved_eps.tolist() == [1, -1, -1]
    assert merged.merge(level=1).refuted.tolist() == [False, True, False]


def test_a_tasks_measures_merge_budget_by_budget():
    def measured(levels, harm, answer):
        found = outcomes([0], [INF], [answer], harm=[harm])
        return replace(found, levels=levels, measures=found.harm[..., None, None], names=["error"])

    first, second = measured([0, 1, 2], [0.0, 3, 9], 1), measured([0, 0.5, 1], [0.0, 4, 2], 2)
    merged = first.merge(second, level=1)
    assert merged.levels == [0, 0.5, 1, 2] and merged.measures.flatten().tolist() == [0, 4, 3, 9]
    assert merged.attacked.tolist() == [2] and merged.measured.at(1).item() == 4


class Stopping(Progress):
    def __init__(self, after=INF):
        self.after, self.done = after, 0

    def advance(self, amount):
        self.done += amount
        if self.done > self.after:
            raise KeyboardInterrupt


def figures(result):
    """All but the times and the passes that examined the model."""
    found = result.summary() | {"seconds": 0, "attacks": [r.broken for r in result.attacks]}
    return found | {"stages": [(record.tried, record.proved) for record in result.stages]}


@pytest.mark.parametrize(
    ("suite", "task"),
    [
        (PGD(3), None),
        (FGSM(), MultiLabel()),
        (Verify(seconds=0, steps=0), None),
        (DIMMED, None),
        (Certify(0.2, 20), None),
    ],
    ids=["attack", "task", "verify", "corruptions", "certify"],
)
def test_every_suite_resumes_after_its_last_finished_chunk(suite, task, tmp_path, monkeypatch):
    monkeypatch.setattr("toughen.core.evaluation.job.CHUNK_SAMPLES", 2)
    data = (X[:6], Y[:6])
    if task:
        data = with_task(as_samples((X[:6], Y[:6])).with_targets(MODEL(X[:6]) > 0, task), task)

    def run(progress, scratch):
        passes, chosen = [], as_suite(suite)
        job = EvalJob(MODEL, data, THREAT, 2, progress=progress, scratch=scratch)
        with MODEL.register_forward_hook(lambda *_: passes.append(1)):
            if isinstance(chosen, AttackSuite):
                return attack(job, chosen), len(passes)
            return next(iter(chosen.parts(job).values()))(), len(passes)

    whole, all_passes = run(Progress(), None)
    with pytest.raises(KeyboardInterrupt):
        run(Stopping(after=4.01), tmp_path)
    resumed, passes = run(bar := Stopping(), tmp_path)
    assert figures(resumed) == figures(whole) and resumed.breaking_eps.equal(whole.breaking_eps)
    assert passes < all_passes and bar.done == pytest.approx(6)
    for ours, theirs in zip(resumed._examples, whole._examples, strict=True):
        assert ours.adversarial.equal(theirs.adversarial)


class Capped(AttackSuite):
    cap = 20

    def attacks(self, threat, findings):
        return [PGD(500, 1e-4)]


def passes_of(result):
    return {r.name: (r.forward, r.backward) for r in result.attacks if "-ce-" in r.name}


def test_each_suite_of_a_list_runs_as_it_does_alone():
    items = [Capped(), {"name": "pgd", "steps": 2}]
    both = evaluate(MODEL, (X, Y), THREAT, suite=items)
    first, second = (evaluate(MODEL, (X, Y), THREAT, suite=item) for item in items)
    assert passes_of(both) == passes_of(first) | passes_of(second)
    assert sum(passes_of(both)["pgd-ce-500"]) < 500 and "effort-exhausted" in codes(both)
    assert both.breaking_eps.equal(first.breaking_eps.minimum(second.breaking_eps))


def test_a_list_may_hold_suites_with_parts_and_the_gate_reads_them_all():
    result = evaluate(MODEL, (X, Y), LInf(1e-2), suite=[DIMMED, "fgsm"])
    assert (result.suite, result.kind, list(result.parts)) == ("fgsm", "attack", ["dim"])
    part = result.parts["dim"].robust
    assert part.correct < result.robust.correct and "dim: " in str(result)
    require(result, robust=part.interval[0], allow_doubt=True)
    with pytest.raises(GateFailure, match="may be as low as"):
        require(result, robust=result.robust.interval[0], allow_doubt=True)


class Either(AttackSuite):
    def attacks(self, threat, findings):
        return [PGD(2)]

    def black_box_attacks(self, threat, findings, answers, batch):
        return [RayS] if answers == "labels" else [Square(5), lambda left: Square(left // 2)]


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (MODEL, "pgd-ce-2"),
        (BlackBox(MODEL, queries=40), "square"),
        (BlackBox(MODEL, queries=40, gives="labels"), "rays"),
    ],
    ids=["gradients", "scores", "labels"],
)
def test_a_suite_says_what_it_does_on_a_black_box(model, name):
    result = evaluate(model, (X, Y), THREAT, suite=Either())
    assert {r.name for r in result.attacks} & {"pgd-ce-2", "square", "rays"} == {name}
    assert (result.survived >= EXACT).all() and "no-decision-attack" not in codes(result)


def test_a_box_that_fails_under_corruptions_leaves_the_finished_chunks(monkeypatch):
    monkeypatch.setattr("toughen.core.evaluation.job.CHUNK_SAMPLES", 4)
    asked = []

    def failing(x):
        asked.append(len(x))
        return MODEL(torch.as_tensor(x)).detach() if sum(asked) < 60 else 1 / 0

    with pytest.raises(BlackBoxError) as raised:
        evaluate(failing, (X, Y), THREAT, suite=DIMMED, batch_size=4)
    assert 0 < raised.value.result.clean.n < 12 and "interrupted" in codes(raised.value.result)
