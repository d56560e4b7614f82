"""Suites and attacks as components, in Python and in recipes."""

import json

import pytest
import torch

from helpers import Linear, labelled_by, splitting_threat, worst_margin
from toughen.core import (
    FGSM,
    PGD,
    AttackSuite,
    Certify,
    Corruptions,
    LInf,
    Progress,
    ToughenError,
    evaluate,
)
from toughen.core.config import components, document
from toughen.core.runs import workflow
from toughen.core.runs.recipe import Recipe

OWN = """
from dataclasses import replace
from toughen.core import PGD, Attack, Certify, Corruptions

def two_steps(size: float = 0.5):
    return [PGD(1, size), PGD(2, size)]

def dimmed():
    return Corruptions({"<dim>": lambda batch, level, noise: batch.with_inputs(batch.x / level)})

def nothing():
    return 3

class Broken(Attack):
    def search(self, problem):
        problem.region.start()

class ProvesNothing(Certify):
    def run(self, title, part):
        found = super().run(title, part)
        threat = {"name": "linf", "eps": 0.1, "bounds": None}
        outcomes = replace(found._outcomes, survived=found.survived & False)
        return replace(found, threat=threat, _outcomes=outcomes)
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    return tmp_path / "own.py"


@pytest.fixture(scope="module")
def case():
    model = Linear((12,), 2)
    x, y = labelled_by(model, (12,))
    return model, (x, y), splitting_threat(LInf, model, x, y)


def ran(result):
    helpers = ("clean", "diagnostics", "line-search", "recheck")
    return [record.name for record in result.attacks if record.name not in helpers]


def results(run):
    return json.loads((run / "results.json").read_text("utf-8"))


def resolved(*overrides):
    return Recipe.resolve(document.overridden(document.read("timeseries/demo"), overrides))


@pytest.mark.parametrize(
    ("suite", "name", "attacks"),
    [
        ("fgsm", "fgsm", ["fgsm"]),
        ({"name": "pgd", "steps": 30}, "pgd", ["pgd-ce-30"]),
        ({"name": "apgd", "objective": "margin"}, "apgd-margin", ["apgd-margin"]),
        (["pgd", FGSM()], "pgd+fgsm", ["pgd-ce-20", "fgsm"]),
        ("toughen.core:PGD", "pgd-ce-20", ["pgd-ce-20"]),
    ],
)
def test_each_way_to_name_a_suite_finds_a_linear_models_verdicts(case, suite, name, attacks):
    model, (x, y), threat = case
    result = evaluate(model, (x, y), threat, suite=suite)
    assert (result.suite, result.kind, ran(result)) == (name, "attack", attacks)
    assert torch.equal(result.survived, worst_margin(model, x, y, threat) < 0)


def test_autoattack_is_the_suite_auto():
    assert components.SUITES["autoattack"] == components.SUITES["auto"]
    assert [s.name for s, _ in resolved("eval.suite=[autoattack,auto]").suites()] == ["auto"]


def test_a_suite_hears_what_was_found_about_the_model(case):
    class Listening(AttackSuite):
        def attacks(self, threat, findings):
            return [PGD(2 if "probabilities" in findings else 1)]

    model, data, threat = case
    squashed = torch.nn.Sequential(model, torch.nn.Softmax(1))
    found = [ran(evaluate(m, data, threat, suite=Listening())) for m in (model, squashed)]
    assert found == [["pgd-ce-1"], ["pgd-ce-2"]]


class Empty(AttackSuite):
    def attacks(self, threat, findings):
        return []


@pytest.mark.parametrize(
    ("suite", "message"),
    [
        ("fsat", "Did you mean fast"),
        ([], "suite must be a name"),
        (PGD, "That is the class"),
        ({"steps": 3}, "needs a name"),
        ({"name": "pgd", "stpes": 3}, "suite.stpes is unknown. Did you mean steps"),
        ({"name": "apgd", "objective": "hinge"}, "objective must be one of ce, margin, dlr"),
        (["certify", Certify(0.2)], "Two suites have a part smoothing"),
        (Empty(), "empty must give a list of one or more attacks"),
    ],
)
def test_what_is_no_suite_is_refused(case, suite, message):
    with pytest.raises(ToughenError, match=message):
        evaluate(*case, suite=suite)


def test_each_result_has_its_kind(case):
    kinds = {"dim": lambda batch, level, noise: batch}
    model, (x, y), threat = case
    found = [
        evaluate(model, (x[:4], y[:4]), threat, suite=s)
        for s in (Corruptions(kinds), Certify(0.1, 50))
    ]
    assert [result.summary()["kind"] for result in found] == ["corruption", "proof"]


@pytest.mark.parametrize(
    "overrides",
    [
        ["eval.suite=pgd", "eval.suite.steps=7"],
        ["eval.suite.steps=7", "eval.suite=[pgd]"],
        ["eval.suite.steps=7", "eval.suite.name=PGD"],
        ["eval.suite={name: pgd, steps: 7}"],
        ["eval.suite=[{name: pgd, steps: 7}]"],
    ],
)
def test_a_recipe_sets_a_suites_keys_in_any_order(overrides):
    assert resolved(*overrides).values["eval"]["suite"] == [{"name": "pgd", "steps": 7}]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["eval.suite=[fast,pgd]", "eval.suite.steps=7"], "several suites"),
        (["eval.suite.steps=7"], "eval.suite.steps is unknown"),
        (["eval.suite=[]"], "eval.suite needs a name"),
        (["eval.suite=[fsat, {name: pgd, steps: many}]"], "2 settings"),
    ],
)
def test_a_recipe_with_a_wrong_suite_is_refused(overrides, message):
    with pytest.raises(ToughenError, match=message):
        resolved(*overrides)


def test_certify_takes_its_own_keys_before_the_shared_ones():
    items = "eval.suite=[certify, {name: certify, sigma: 0.5}]"
    suites = resolved(items, "eval.sigma=0.2", "eval.draws=7").suites()
    assert [(suite.sigma, suite.draws) for suite, _ in suites] == [(0.2, 7), (0.5, 7)]


def test_suites_from_a_file_run_once_and_need_trust_once_edited(toughen, tiny, own, tmp_path):
    run = tmp_path / "run"
    items = f"eval.suite=[fgsm, {own}:two_steps, {{name: {own}:two_steps, size: 1}}, {own}:dimmed]"
    for _ in range(2):
        output = toughen("run", *tiny, items, "--out", run).stdout
    found = [(e["suite"], e["keys"], e["kind"], e["headline"]) for e in results(run)["evaluations"]]
    assert found == [
        ("fgsm", {}, "attack", True),
        ("two-steps", {}, "attack", True),
        ("two-steps", {"size": 1}, "attack", True),
        ("dimmed", {}, "corruption", False),
    ]
    page = (run / "report.html").read_text("utf-8")
    assert "two-steps (size=1.0)" in output and "two-steps (size=1.0)" in page
    assert "Corruptions: dimmed" in page and "&lt;dim&gt;" in page
    own.write_text(OWN.replace("0.5", "0.6"))
    assert "--trust" in toughen("eval", run, code=2).stderr
    assert "files differed" in toughen("run", *tiny, items, "--out", run, code=2).stderr


def test_a_suite_that_cannot_run_stops_the_run_before_training(toughen, tiny, own, tmp_path):
    out = ("--out", tmp_path / "run")
    assert "needs the threat" in toughen("run", *tiny, "eval.suite=roa", *out, code=2).stderr
    assert (
        "must be an AttackSuite"
        in toughen("run", *tiny, f"eval.suite={own}:nothing", *out, code=2).stderr
    )
    with pytest.raises(TypeError, match="noise"):
        toughen("run", *tiny, f"eval.suite={own}:Broken", *out)
    assert not (tmp_path / "run").exists()


def test_a_proof_under_the_runs_own_threat_breaks_no_sample(tiny, own, tmp_path):
    items = f"eval.suite=[fast, {{name: {own}:ProvesNothing, draws: 20}}]"
    overrides = [*tiny[1:], "threat.eps=0.1", "train.epochs=20", "eval.eps=[]", items]
    workflow.run(tiny[0], overrides, tmp_path / "run", Progress(), trust=False)
    stored = results(tmp_path / "run")
    attack, proof = stored["evaluations"]
    assert attack["threat"] == proof["threat"] and not proof["headline"]
    assert stored["robust"] == attack["robust"] and attack["robust"]["correct"] > 0
    assert proof["combined"]["correct"] == 0
