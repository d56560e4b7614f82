"""The gate passes only a figure that means something."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn

from tests.helpers import Linear, codes, labelled_by
from toughen.core import (
    PGD,
    Band,
    BlackBox,
    Caution,
    Corruptions,
    Forecast,
    GateFailure,
    LInf,
    MultiLabel,
    Regression,
    evaluate,
    require,
)
from toughen.core.data.inputs import as_samples, with_task
from toughen.core.runs.folder import RunFolder
from toughen.core.runs.gate import Requirement, failures

MODEL = Linear((6,), 3)
X, Y = labelled_by(MODEL, (6,), 100)
STORED = Path(__file__).parents[2] / "fixtures" / "format-1"


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def quickly(model, data, threat=None, **keys):
    return evaluate(model, data, threat or LInf(0.01), suite=PGD(2), **keys)


def failed(result, **keys):
    """The figures that don't pass even a requirement of 0."""
    found = set()
    for figure in ("robust", "clean", "verified"):
        try:
            require(replace(result, verified=result.robust), **{figure: 0}, **keys)
        except GateFailure:
            found.add(figure)
    return found


def above(threshold):
    return Function(lambda x: torch.stack([threshold - x[:, 0], x[:, 0] - threshold], 1))


@pytest.fixture(scope="module")
def sound():
    return quickly(MODEL, (X, Y))


EVERY, THREATENED = {"robust", "clean", "verified"}, {"robust", "verified"}


@pytest.mark.parametrize(
    ("code", "fails", "despite_consent"),
    [
        ("seen-in-training", EVERY, EVERY),
        ("shared-groups", EVERY, set()),
        ("shared-recordings", EVERY, set()),
        ("training-split", EVERY, set()),
        ("constant-model", EVERY, EVERY),
        ("below-baseline", EVERY, EVERY),
        ("one-answer", EVERY, set()),
        ("zero-budget", THREATENED, THREATENED),
        ("nothing-to-perturb", THREATENED, set()),
        ("limited-attacker", {"robust"}, {"robust"}),
        ("effort-exhausted", {"robust"}, set()),
        ("a-doubt-of-my-own", {"robust"}, set()),
    ],
)
def test_each_doubt_fails_the_figures_that_it_touches(sound, code, fails, despite_consent):
    result = replace(sound, warnings=[Caution(code, "Seen.", doubt=True)])
    assert failed(result) == fails and failed(result, allow_doubt=True) == despite_consent


def test_a_sound_result_and_a_mere_note_pass(sound):
    assert sound.trusted and not failed(sound)
    assert not failed(replace(sound, warnings=[Caution("seen-in-training", "One sample.")]))


def test_what_is_no_number_does_not_pass(sound):
    broken = replace(sound, robust=replace(sound.robust, interval=(math.nan, math.nan)))
    assert failed(broken) == THREATENED
    with pytest.raises(GateFailure, match="no robust balanced was measured"):
        require(sound, robust_balanced=0.1)


@pytest.mark.parametrize("box", [False, True])
def test_one_answer_without_labels_is_a_doubt_that_names_the_scale(box):
    pixels = torch.linspace(0, 1, 40)[:, None]
    wrap = (lambda model: BlackBox(model, queries=30)) if box else (lambda model: model)
    for threshold in (128, 0.99):
        result = evaluate(wrap(above(threshold)), pixels, LInf(0.001))
        (doubt,) = (warning for warning in result.warnings if warning.doubt)
        assert doubt.code == "one-answer" and "from 0 to 1" in doubt.message
        assert "scale" in doubt.message
    assert evaluate(wrap(above(0.8)), pixels, LInf(0.001)).trusted


def test_few_samples_or_one_class_are_not_taken_for_a_constant_model():
    x, ones = torch.linspace(1, 2, 20)[:, None], torch.ones(20).long()
    assert quickly(above(0), x[:3]).trusted
    assert quickly(above(0), (x, ones), LInf(1.2)).trusted
    assert codes(quickly(above(0), (x, ones))) == {"one-answer"}


def test_one_answer_is_found_under_other_tasks_and_suites():
    first, task = Function(lambda x: x[:, :1]), Regression(tolerance=1)
    assert "one-answer" in codes(quickly(first, X / 50, task=task))
    assert quickly(first, X, task=task).trusted
    assert "one-answer" in codes(quickly(Function(lambda x: x[:, :2] - 5), X, task=MultiLabel()))
    brighter = Corruptions({"brighter": lambda batch, *_: batch.with_inputs(batch.x + 1)})
    assert not evaluate(above(50), X, LInf(0.1), suite=brighter).trusted


@pytest.mark.parametrize(
    ("rare", "found", "false_alarms", "code"),
    [
        (10, 1, 1, "below-baseline"),
        (10, 1, 0, "near-baseline"),
        (10, 10, 15, "below-majority"),
        (10, 8, 1, None),
    ],
)
def test_a_classifier_has_to_beat_the_majority_class(rare, found, false_alarms, code):
    y, x = (torch.arange(200) < rare).long(), -1 - torch.linspace(0, 1, 200)[:, None]
    x[:found] *= -1
    x[rare : rare + false_alarms] *= -1
    result = quickly(above(0), (x, y))
    assert result.robust.interval[0] > 0.85 and codes(result) == {code} - {None}
    assert failed(result) == (EVERY if code else set())


def windows(series):
    cut = series.unfold(0, 20, 20)[:, None]
    return cut[..., :16], cut[..., 16:]


def test_a_forecast_of_white_noise_fails_though_it_beats_the_last_value():
    data = windows(torch.randn(4000, generator=torch.Generator().manual_seed(0)))
    result = quickly(Function(lambda x: 0.1 * x[..., :4]), data, LInf(0.2), task=Forecast())
    assert result.clean.rmse < 0.8 * result.baseline.rmse and 0.3 < result.clean.accuracy < 0.55
    with pytest.raises(GateFailure, match=r"better than the .* of the mean"):
        require(result, robust_rmse=2, allow_doubt=True)


def test_a_forecast_has_to_beat_the_last_value_and_then_passes():
    noise = torch.randn(4000, generator=torch.Generator().manual_seed(0))
    data = windows(torch.sin(torch.arange(4000) * math.pi / 4) + 0.05 * noise)
    seasonal = Function(lambda x: x[..., 8:12])
    require(quickly(seasonal, data, task=Forecast()), robust=0.85)
    assert "below-baseline" in codes(quickly(seasonal, data, task=Forecast(season=8)))
    lagging = Function(lambda x: x[..., 8:12])
    assert "below-baseline" in codes(quickly(lagging, windows(noise.cumsum(0)), task=Forecast()))


def test_no_trivial_answer_holds_on_most_samples_by_default():
    noise = torch.randn(4000, generator=torch.Generator().manual_seed(0))
    skewed = (2 * noise).exp()
    task = Regression().with_defaults(Regression().defaults(skewed))
    assert ((skewed - skewed.mean()).abs() <= task.tolerance).float().mean() <= 0.5
    x, y = windows(noise.cumsum(0))
    samples = as_samples(with_task((x, y), Forecast()))
    tolerance = samples.task.defaults_from_inputs(samples.batch, len(samples))["tolerance"]
    assert 0.35 < ((y - x[..., -1:]).abs().amax(2) <= tolerance).float().mean() <= 0.5


def test_a_regressor_has_to_beat_the_mean_of_a_stream_too():
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return ((x, x[1]) for x in X)

    result = quickly(Function(lambda x: x[:, 0]), Stream(), task=Regression(tolerance=9))
    assert result.baseline is None and failed(result, allow_doubt=True) == EVERY


def test_labels_no_better_than_the_commonest_fail():
    y = torch.stack([torch.ones(100), (X[:, 0] > 1).float()], 1)
    guess = Function(lambda x: torch.stack([x[:, 2] + 9, x[:, 1] - 1], 1))
    assert "below-baseline" in codes(quickly(guess, (X, y), task=MultiLabel()))


def test_a_threat_that_cannot_change_the_inputs_fails():
    x = torch.stack([X, torch.ones_like(X)], 1)
    first, keys = Function(lambda x: MODEL(x[:, 0])), {"axes": "CT"}
    for code, threat in [
        ("zero-budget", LInf(0)),
        ("budget-lost", LInf(1e-9)),
        ("nothing-to-perturb", LInf([0, 0.5], ([-9, 1], [9, 1]))),
        ("nothing-to-perturb", Band(0.5, band=(0.41, 0.42))),
    ]:
        result = quickly(first, (x, Y), threat, **keys)
        assert code in codes(result) and failed(result) == THREATENED


@pytest.mark.parametrize("step", [1, 1 / 255])
def test_a_budget_that_the_model_rounds_away_fails(step):
    x = (3 * X).round()
    data, scaled = (x * step, MODEL(x).argmax(1)), lambda x: MODEL(torch.as_tensor(x) / step)
    rounding = BlackBox(Function(lambda x: MODEL((x / step).round())), queries=100)
    assert "budget-between-values" in codes(evaluate(rounding, data, LInf(0.4 * step)))
    assert "budget-between-values" not in codes(evaluate(rounding, data, LInf(step)))
    assert quickly(Function(scaled), data, LInf(1e-3 * step)).trusted


def test_a_target_that_most_samples_have_is_a_doubt():
    x = torch.linspace(-1, 9, 50)[:, None]
    result = quickly(above(0), (x, (x[:, 0] > 0).long()), LInf(2), target=1)
    assert result.success.accuracy == 1 and result.robust.accuracy == 0.9 and not result.trusted


def test_accuracy_by_queries_is_what_an_attacker_with_so_many_leaves():
    model = Linear((60,), 2)
    data, threat = labelled_by(model, (60,), 20), LInf(0.15)
    result = evaluate(BlackBox(model, queries=400), data, threat, eps=[0.06])
    for count in (30, 100):
        direct = evaluate(BlackBox(model, queries=count), data, threat).robust.correct
        assert result.robust.correct <= dict(result.queries.curve)[count].correct <= direct + 1


@pytest.fixture
def stored(tmp_path):
    """A run of the last release, and what rewrites its results."""
    folder = RunFolder(shutil.copytree(STORED / "timeseries" / "run", tmp_path / "run"))
    results = folder.results()
    first = results["evaluations"][0]

    def with_warnings(*each):
        results["evaluations"] = [first | {"warnings": warnings} for warnings in each]
        folder.results_file.write_text(json.dumps(results), "utf-8")
        return folder

    return with_warnings


def test_a_stored_run_is_gated_by_the_same_rules(stored):
    require(stored([]).path, robust=0, clean=0)
    with pytest.raises(GateFailure, match="constant-model"):
        require(stored([{"code": "constant-model", "message": "", "doubt": False}]).path, clean=0)
    assert "nothing was evaluated" in failures(stored([]), 1, [Requirement("robust", 0)])[0]


@pytest.mark.parametrize(("code", "lasts"), [("discontinuous", True), ("effort-exhausted", False)])
def test_a_later_suite_settles_only_a_doubt_about_effort(stored, code, lasts):
    folder = stored([{"code": code, "message": "", "doubt": True}], [])
    assert bool(failures(folder, 1, [Requirement("robust", 0)])) == lasts
