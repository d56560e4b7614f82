"""Each suite, run as shipped, spends its budgets and gives the verdicts that are on record."""

import pytest
import verdicts
from verdicts import CASES, CLOSE, PROVED, recorded, weakened

pytestmark = pytest.mark.as_shipped
RECORDED = recorded()
# Together these take over two minutes, most of it in Square. The same suites run on other models.
COSTLY = {
    *(f"{model}-autoattack" for model in ("linear", "conv", "regressor", "multilabel", "box")),
    *(f"{model}-unseen" for model in ("mlp", "conv", "regressor", "multilabel")),
    *(f"{model}-verify" for model in ("conv", "regressor", "multilabel")),
    *("regressor-corruptions", "multilabel-corruptions"),
    *("linear-certify", "labelbox-fast"),
}
# The cases whose budgets are checked too, in the same test so that each runs once.
BUDGETS = {}


def budget(name):
    def registered(check):
        BUDGETS[name] = check
        return check

    return registered


def record_of(result, attack):
    (found,) = (record for record in result.attacks if record.name == attack)
    return found


@budget("rippled-fast")
def square_ends_the_sweep_with_2000_queries(result):
    cascade = record_of(result, "cascade")
    assert cascade.forward - cascade.backward >= 2000 * min(result.robust.correct, 8) > 0


@budget("mlp-autoattack")
def autoattack_runs_in_full(result):
    left, classes = result.robust.correct, 3
    assert record_of(result, "apgd-ce").backward >= 100 * left > 0
    assert record_of(result, "apgd-t").backward >= 100 * (classes - 1) * left
    assert record_of(result, "fab-t").backward >= 100 * (classes - 1) * left
    assert record_of(result, "square").forward >= 5000 * left


@budget("mlp-pgd")
def pgd_takes_20_steps(result):
    assert record_of(result, "pgd-ce-20").backward >= 20 * result.robust.correct > 0


@budget("linear-unseen")
def each_unseen_threat_gets_the_cascade(result):
    assert set(result.parts) == {"burst", "spikes", "low-band", "high-band"}
    assert all(record_of(part, "cascade").backward for part in result.parts.values())


@budget("conv-corruptions")
def fifteen_corruptions_have_five_severities(result):
    assert [len(part.curve) for part in result.parts.values()] == [5] * 15


@budget("mlp-certify")
def a_certificate_rests_on_1000_draws(result):
    assert record_of(result, "smoothing").forward >= 1000 * result.clean.n


@budget("mlp-verify")
def branching_settles_what_bounds_leave(result):
    assert result.stages[-1].name == "branching" and result.stages[-1].proved
    assert result.verified.correct == result.robust.correct


@budget("box-fast")
@budget("labelbox-fast")
def a_black_box_gets_10000_queries(result):
    assert result.queries.limit == 10_000
    assert result.queries.total >= 9_900 * result.robust.correct > 0


@budget("text-autoattack")
@budget("textbox-fast")
def every_sentence_within_three_synonyms_is_tried(result):
    """Six words have four synonyms each, which gives 20 · 4³ sentences with three edits."""
    assert sum(record.forward for record in result.attacks) >= 1280 * result.robust.correct > 0


def case(name):
    is_quick = name.endswith(("pgd", "corruptions", "certify")) or name in (
        "linear-fast",
        "mlp-fast",
    )
    return pytest.param(name, marks=[] if is_quick else [pytest.mark.slow])


@pytest.mark.parametrize("name", [case(name) for name in sorted({*CASES, *RECORDED})])
def test_a_suite_as_shipped_gives_the_verdicts_on_record(name, request):
    if name in COSTLY and not request.config.getoption("--all-verdicts"):
        pytest.skip("takes long: run with --all-verdicts")
    result, then = verdicts.evaluated(name), RECORDED[name]
    now = verdicts.verdicts(result)
    assert weakened(then, now) == [], f"{then} is now {now}"

    model, suite = name.split("-")
    if suite == "corruptions":
        for title, letters in then.items():
            assert all(old in (CLOSE, new) for old, new in zip(letters, now[title], strict=True))
    elif suite in ("fast", "autoattack", "pgd") and (proofs := RECORDED.get(f"{model}-verify")):
        assert result.survived[[letter == PROVED for letter in proofs["all"]]].all()
    if name in BUDGETS:
        BUDGETS[name](result)


def test_a_sample_that_holds_again_or_loses_its_proof_is_seen():
    then = {"all": "wbhp?"}
    assert weakened(then, {"all": "wbbpb"}) == weakened(then, {"all": "wbpph"}) == []
    for now in ("hbhph", "whhph", "wphph", "wbhhh", "wbhbh"):
        assert weakened(then, {"all": now}) == ["all"]
