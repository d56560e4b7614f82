import matplotlib as mpl
import pytest
from torch import nn

from helpers import Linear, labelled_by
from toughen.core import L2, BlackBox, Certify, Classification, LInf, Square, ToughenError, evaluate
from toughen.reports import write_report

mpl.use("agg")

SHAPE, NAMES = (1, 16), ["<b>ok</b>", "worn & torn", "$x$"]
MODEL = Linear(SHAPE, 3)
MODEL.class_names = NAMES
X, Y = labelled_by(MODEL, SHAPE, 30)
THREAT = LInf(0.1)


@pytest.fixture(scope="module")
def result():
    return evaluate(MODEL, (X, Y), THREAT, eps=[0.05, 0.2])


def test_a_result_prints_its_figures_in_ascii(result):
    text = str(result)
    assert text.isascii() and f"{result.robust.accuracy:.1%} under attack (Linf, eps = 0.1)" in text
    assert f"{result.curve[-1].robust.accuracy:.1%} at 0.2" in text
    assert str(result.clean) == "100.0% [88.6%, 100.0%] of 30"


def test_the_frame_has_a_row_for_each_sample(result):
    frame = result.to_frame()
    assert frame.label.tolist() == [NAMES[y] for y in Y]
    assert frame.survived.mean() == result.robust.accuracy < 1
    assert ((frame.attacked != frame.label) == ~frame.survived).all()


def test_two_results_share_a_plot(result):
    other = evaluate(MODEL, (X, Y), THREAT)
    axes = other.plot(result.plot(label="before"), label="after")
    lines = {line.get_label(): line for line in axes.lines}
    assert list(lines["before"].get_ydata()) == [1, *(p.robust.accuracy for p in result.curve)]
    assert lines["before"].get_color() != lines["after"].get_color()
    with pytest.raises(ToughenError, match="Only a black box"):
        result.plot(against="queries")


def test_users_names_stay_text(tmp_path):
    result = evaluate(MODEL, (X, Y), THREAT, target=NAMES[0])
    page = write_report(result, tmp_path / "new" / "page.html").read_text("utf-8")
    for html in (page, result._repr_html_()):
        assert "&lt;b&gt;ok" in html and NAMES[0] not in html
        assert f"{result.robust.accuracy:.1%}" in html
    assert "Test sample" in page


@pytest.mark.parametrize(
    ("model", "threat", "suite", "heading", "axis"),
    [
        (MODEL, THREAT, "corruptions", "Corruptions", "severity"),
        (MODEL, L2(0.1), Certify(draws=100), "Certificates", "L2 radius"),
        (MODEL, THREAT, {"name": "unseen", "only": ["burst", "roa"]}, "No meaning here", "ε"),
        (BlackBox(MODEL), THREAT, Square(30), "against queries", "queries for each sample"),
    ],
    ids=["corruptions", "certify", "unseen", "black box"],
)
def test_every_kind_of_result_shows_itself(model, threat, suite, heading, axis, tmp_path):
    result = evaluate(model, (X[:3], Y[:3]), threat, suite=suite, axes="CT")
    assert heading in write_report(result, tmp_path).read_text("utf-8")
    assert result.plot().get_xlabel() == axis and len(result.to_frame()) == 3
    figure = f"{result.robust.accuracy:.1%}"
    assert figure in str(result) and figure in result._repr_html_()


def test_without_labels_the_figure_is_called_stability(result, tmp_path):
    stable = evaluate(MODEL, X, THREAT, eps=[0.05, 0.2])
    assert stable.survived.equal(result.survived) and not stable.labelled
    page = write_report(stable, tmp_path).read_text("utf-8")
    for words in (str(stable), repr(stable), stable._repr_html_(), page):
        assert "stability" in words and "accuracy" not in words.lower()
    assert "label" not in stable.to_frame()


def test_one_probability_gives_the_models_own_answers():
    model = nn.Sequential(Linear(SHAPE, 1), nn.Sigmoid())
    result = evaluate(model, X, LInf(0), task=Classification())
    assert result.labels.equal((model(X)[:, 0] > 0.5).long())


def test_progress_shows_a_bar(capsys):
    evaluate(MODEL, (X, Y), THREAT, progress=True)
    assert "Attacking (fast): 100%" in capsys.readouterr().err
    with pytest.raises(ToughenError, match="progress"):
        evaluate(MODEL, (X, Y), THREAT, progress="yes")
