"""A wrong argument to a public function or constructor gives a ToughenError with the remedy."""

import inspect
import math
import pickle
from functools import partial

import numpy as np
import pytest
import torch

from helpers import Linear, labelled_by
from toughen import core
from toughen.core import AWP, PGD, TRADES, Batch, LInf, ToughenError, evaluate, fit

MODEL, THREAT = Linear((6,), 3), LInf(0.1)
DATA = labelled_by(MODEL, (6,), 8)


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: evaluate(MODEL, THREAT, DATA), r"Call evaluate\(model, data, threat, suite=…"),
        (lambda: evaluate(MODEL, DATA), r"missing a required argument: 'threat'. Call evaluate"),
        (lambda: evaluate(MODEL, DATA, LInf), r"That is the class; call it, as in LInf\(…\)"),
        (lambda: evaluate(MODEL, DATA, THREAT, batchsize=4), "Did you mean batch_size"),
        (lambda: evaluate(MODEL, DATA, THREAT, batch_size="4"), "must be a whole number"),
        (lambda: evaluate(MODEL, DATA, THREAT, eps=["small"]), "eps must be a number"),
        (lambda: evaluate(MODEL, DATA, THREAT, suite=3), "suite must be"),
        (lambda: evaluate(MODEL, DATA, THREAT, tokenizer="bert"), "tokenizer"),
        (lambda: evaluate(MODEL, None, THREAT), "Can't read samples from a NoneType"),
        (lambda: evaluate(MODEL, DATA[::-1], THREAT), "Labels are shaped"),
        (lambda: fit(DATA, MODEL), "model must be an nn.Module"),
        (lambda: fit(Linear, DATA), "That is the class"),
        (lambda: fit(MODEL, *DATA), "too many positional arguments. Call fit"),
        (lambda: fit(MODEL, DATA, threat=THREAT, epoch=1), "Did you mean epochs"),
        (lambda: fit(MODEL, DATA, threat=THREAT, metod="trades"), "Did you mean method"),
        (lambda: fit(MODEL, DATA, method=PGD()), "method must be a string"),
        (lambda: fit(MODEL, DATA, method=AWP), "AWP"),
        (lambda: fit(MODEL, DATA, method={"name": 3}), "method must be a name"),
        (lambda: PGD(THREAT), r"steps must be a whole number.*Call PGD\(steps"),
        (lambda: PGD(2.5), "whole number, not 2.5"),
        (lambda: PGD(10, True), "step_size must be a number, not True"),
        (lambda: PGD()(DATA, MODEL, THREAT), "nn.Module"),
        (lambda: PGD()(MODEL, *DATA, THREAT), r"Call PGD\(model, batch, threat"),
        (lambda: TRADES(0.1), r"a Threat, such as LInf\(0.1\)"),
        (lambda: TRADES(THREAT)(MODEL, DATA[0]), "no labels"),
        (lambda: AWP("trades"), r"a Method, such as TRADES\(\)"),
        (lambda: LInf(0.1, 1), "bounds must be a tuple"),
        (lambda: Batch(*DATA, axes=2), "axes must be a string"),
    ],
)
def test_usual_slips(call, remedy):
    with pytest.raises(ToughenError, match=remedy):
        call()


def is_plain_callable(thing):
    if isinstance(thing, type):
        return inspect.isfunction(thing.__init__) and not inspect.isabstract(thing)
    return inspect.isfunction(thing)


# Users are handed these, or they run inside an adapter or a forward pass.
UNCHECKED = {"Caution", "Evaluation", "Noise", "Problem", "Score", "Stage"}
UNCHECKED |= {"InMemory", "Splits", "Unlabelled", "masked_norm"}
UNCHECKED |= {"DeclaredHead", "Manifest", "ModelFile", "Row", "Scaled", "Standardise"}
UNCHECKED |= {"TableSchema", "on_rows", "Verification"}
CHECKED = [n for n in core.__all__ if is_plain_callable(getattr(core, n)) and n not in UNCHECKED]


@pytest.mark.parametrize("name", CHECKED)
def test_every_public_name_refuses_a_stray_keyword_and_a_stray_object(name):
    thing = getattr(core, name)
    parameters = inspect.signature(thing).parameters.values()
    needed = {p.name: object() for p in parameters if p.default is p.empty and 0 < p.kind < 4}
    thing = partial(thing, *(object() for p in parameters if p.kind == 0))
    with pytest.raises(ToughenError):
        thing(**needed, stray=1)
    for given in (p for p in parameters if 0 < p.kind < 4):
        if needed or "Any" not in str(given.annotation):
            with pytest.raises(ToughenError):
                thing(**needed | {given.name: object()})


def test_a_subclass_of_the_users_own_keeps_its_arguments():
    class Mine(PGD):
        def __init__(self, note: int) -> None:
            super().__init__(2.0)
            self.note = note

    assert (Mine("any").note, repr(Mine(1).steps)) == ("any", "2")


def test_what_can_be_meant_is_taken():
    assert PGD(np.int64(3), torch.tensor(0.5)).steps == PGD(3.0).steps == 3
    assert core.Rectangle("1/4").eps == 0.25 and LInf(np.ones(2), [0, 1]).eps == (1, 1)
    assert (
        LInf(0.1, (np.zeros(2), torch.ones(2))).describe() == LInf(0.1, ([0, 0], [1, 1])).describe()
    )
    assert LInf(0.1, [0, math.inf]).bounds[1] == math.inf
    assert pickle.loads(pickle.dumps(fit)) is fit
