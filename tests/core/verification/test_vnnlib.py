"""The reader of VNN-LIB files, against a plain evaluation of random formulas."""

import gzip
import operator
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from toughen.core import ToughenError
from toughen.core.verification.properties import expressions
from toughen.core.verification.properties.vnnlib import read_vnnlib

NAMES = ("X_0", "X_1", "Y_0", "Y_1")
DECLARED = "".join(f"(declare-const {name} Real)\n" for name in NAMES)
BOX = "(assert (<= X_0 3))\n(assert (>= X_0 -3))\n(assert (<= -3 X_1 3))\n"
PLAIN = DECLARED + BOX + "(assert (or (and (<= Y_0 Y_1)) (and (>= Y_0 1e-1) (<= X_0 0.5))))\n"
MEANINGS = {
    **{"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt},
    **{"=": operator.eq, "distinct": operator.ne, "*": operator.mul, "/": operator.truediv},
    **{"not": operator.not_, "=>": lambda a, b: b or not a},
    **{"and": lambda *parts: all(parts), "or": lambda *parts: any(parts)},
    **{"+": lambda *terms: sum(terms), "-": lambda a, *rest: a - sum(rest) if rest else -a},
}

numbers = st.sampled_from(["0", "1", "-2", "0.5", "2.", "-.25", "4e0"])
terms = st.recursive(
    numbers | st.sampled_from(NAMES),
    lambda term: st.one_of(
        st.tuples(st.sampled_from("+-"), term, term),
        st.tuples(st.just("-"), term),
        st.tuples(st.just("*"), numbers, term),
        st.tuples(st.sampled_from("*/"), term, st.just("2")),
    ),
    max_leaves=3,
)
formulas = st.recursive(
    st.tuples(st.sampled_from(["<=", "<", ">=", ">", "=", "distinct"]), terms, terms),
    lambda part: st.one_of(
        st.tuples(st.sampled_from(["and", "or", "=>"]), part, part), st.tuples(st.just("not"), part)
    ),
    max_leaves=5,
)


def text_of(e):
    return e if isinstance(e, str) else f"({' '.join(map(text_of, e))})"


def value_of(e, values):
    if isinstance(e, str):
        return values[NAMES.index(e)] if e in NAMES else float(e)
    return MEANINGS[e[0]](*(value_of(part, values) for part in e[1:]))


def is_violation(found, values):
    x, y = values[:2], values[2:]
    inside = ((found.lower <= x) & (x <= found.upper)).all(1)
    return any(inside[box] and all(c.holds(x, y) for c in own) for box, own in found.clauses)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("properties")

    def read(data, name="p.vnnlib"):
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return read_vnnlib(folder / name)

    return read


@given(st.lists(formulas, min_size=1, max_size=2))
def test_a_formula_keeps_its_meaning(read, asserted):
    points = np.random.default_rng(0).integers(-4, 5, (60, 4)) / 2
    truth = [all(value_of(formula, point) for formula in asserted) for point in points]
    try:
        found = read(DECLARED + BOX + "".join(f"(assert {text_of(f)})\n" for f in asserted))
        violations = [is_violation(found, point) for point in points]
    except ToughenError as error:
        violations = [False] * len(points) if "allows no input" in str(error) else None
    assert violations == truth


SCRAPS = [
    *"()[];-.e \n\0",
    "X_9",
    "X[0]",
    "nan",
    "1e999",
    "or",
    "(and)",
    "(assert)",
    "٣",
    "(* X_0 X_1)",
]


@given(
    st.lists(
        st.tuples(st.integers(0, len(PLAIN)), st.integers(0, 9), st.sampled_from(["", *SCRAPS]))
    )
)
def test_a_damaged_file_is_read_or_refused_and_never_crashes(read, edits):
    text = PLAIN
    for at, removed, added in edits:
        text = text[:at] + added + text[at + removed :]
    with suppress(ToughenError):
        found = read(text)
        assert found.clauses and np.isfinite([found.lower, found.upper]).all()


def test_a_file_reads_alike_however_it_was_saved(read):
    second = PLAIN.removeprefix(DECLARED).replace("_0", "[0, 0]").replace("_1", "[0,1]")
    ports = "(declare-input X float32 [1, 2]) (declare-output Y float32 [1,2])"
    expected = read(PLAIN)
    for found in (
        read(
            "\ufeff; à comment (\r\n(set-logic QF_LRA)"
            + PLAIN.replace("\n", "\r\n")
            + "(check-sat)"
        ),
        read(PLAIN.replace(" ", "\n\t").replace(")\n", ")")),
        read(gzip.compress(PLAIN.encode()), "p.vnnlib.gz"),
        read(f"(vnnlib-version <2.0>) (declare-network N {ports}) {second}"),
    ):
        assert found.clauses == expected.clauses and (found.upper == expected.upper).all()
    assert expected.upper.tolist() == [[3, 3], [0.5, 3]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "declares no variable X_0"),
        (PLAIN[:-5], "line 8, a parenthesis is never closed"),
        (PLAIN + ")", "outside any parentheses"),
        (DECLARED + "(assert (<= X_0 1))", "X_0 no finite lower end"),
        (PLAIN + "(assert (>= X_1 4))", "allows no input"),
        (PLAIN + "(assert (<= Y_2 0))", "'Y_2' is neither a number nor a declared"),
        (PLAIN + "(assert (<= Y_0 0,5))", "'0,5' is neither"),
        (PLAIN + "(assert (<= Y_0 1e999))", "too large"),
        (PLAIN + "(assert (<= (* Y_0 Y_1) 0))", "not a linear term"),
        (PLAIN + "(declare-const X_3 Real)", "no X_2"),
        (PLAIN + "(assert (or (<= Y_0 0) (<= Y_1 0)))" * 40, "too large"),
        (PLAIN + "(" * 10**5, "nests more than"),
        (b"\xff\xfe(\0", "UTF-8"),
    ],
    ids=lambda value: str(value)[-12:],
)
def test_a_bad_file_is_refused_with_the_cause(read, text, cause):
    with pytest.raises(ToughenError, match=cause):
        read(text)


def test_an_archive_that_is_cut_short_or_too_large_is_refused(read, monkeypatch):
    with pytest.raises(ToughenError, match="damaged"):
        read(gzip.compress(PLAIN.encode())[:-9], "p.vnnlib.gz")
    monkeypatch.setattr(expressions, "MOST_BYTES", 2**20)
    with pytest.raises(ToughenError, match="at most 1 MB"):
        read(gzip.compress(b" " * 2**21), "p.vnnlib.gz")
