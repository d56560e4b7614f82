"""Published networks, with properties that are moved until a known point just violates them."""

import csv
from dataclasses import replace
from itertools import islice

import pytest
import torch

from toughen.core import Property, verify
from toughen.core.models.onnx.flat import FlatOnnx
from toughen.core.verification.branching.lanes import started
from toughen.core.verification.branching.search import ProofSearch
from toughen.core.verification.properties.verifying import _Case

CHOSEN = ("3_1_batch", "prop_3_0.03", "img4720", "dubinsrejoin_case_unsafe_41")


def moved_until_violated(network, claim, steps):
    """The provers after so many steps each, on a property that a descent's best point violates."""
    with torch.no_grad(), started(1) as lanes:
        case = _Case(FlatOnnx(network), Property.read(claim), None)
        question, descent = case.question, ProofSearch(case.question, lanes, attacked=False).descent
        list(islice(descent.steps(), 100))
        outputs = case.model.answer(descent.point)[None].double()
        margin = question.margins(outputs, torch.tensor([descent.clause]))
        clauses = question.clauses._replace(offsets=question.clauses.offsets - margin)
        provers = ProofSearch(replace(question, clauses=clauses), lanes, attacked=False).provers
        for prover in provers:
            list(islice(prover.steps(), steps))
    return provers


@pytest.mark.slow
@pytest.mark.parametrize("name", CHOSEN)
def test_a_property_holds_until_it_is_moved_onto_a_known_point(real_data, name):
    folder = real_data / "vnncomp"
    rows = csv.DictReader((folder / "instances.csv").read_text("utf-8").splitlines())
    row = next(row for row in rows if name in row["onnx"] + row["vnnlib"])
    files = folder / row["onnx"], folder / row["vnnlib"]
    assert row["truth"] == "holds" and verify(*files).status == "unsat"
    provers = moved_until_violated(*files, steps=25)
    assert all(prover.branches and prover.lowest <= 0 for prover in provers)
