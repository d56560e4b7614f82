"""`verify` and `toughen verify`."""

import gzip
import re

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper
from operators import Lambda
from torch import nn

from toughen.core import Property, ToughenError, verify
from toughen.core.runtime.precision import Float32Flags

DECLARED = "".join(f"(declare-const {name} Real)\n" for name in ("X_0", "X_1", "Y_0", "Y_1"))
SQUARE = "(assert (<= -1 X_0 1))\n(assert (>= X_1 -1))\n(assert (<= X_1 1))\n"


def distances():
    """Y₀ is |x₀| + |x₁|, and Y₁ is x₀."""
    model = nn.Sequential(nn.Linear(2, 4, bias=False), nn.ReLU(), nn.Linear(4, 2, bias=False))
    model[0].weight.data = torch.tensor([[1.0, 0], [-1, 0], [0, 1], [0, -1]])
    model[2].weight.data = torch.tensor([[1.0, 1, 1, 1], [1, -1, 0, 0]])
    return model


@pytest.fixture
def network(tmp_path):
    """As old exporters wrote it: with an open batch, and its weights among its inputs."""
    weights = [
        numpy_helper.from_array(distances()[at].weight.data.numpy().T, f"w{at}") for at in (0, 2)
    ]
    nodes = [
        helper.make_node("Flatten", ["x"], ["flat"]),
        helper.make_node("MatMul", ["flat", "w0"], ["z"]),
        helper.make_node("Relu", ["z"], ["h"]),
        helper.make_node("MatMul", ["h", "w2"], ["y"]),
    ]
    shapes = {"x": ["n", 1, 1, 2], "w0": [2, 4], "w2": [4, 2], "y": ["n", 2]}
    *inputs, y = (
        helper.make_tensor_value_info(k, onnx.TensorProto.FLOAT, s) for k, s in shapes.items()
    )
    graph = helper.make_graph(nodes, "net", inputs, [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 9)], ir_version=3)
    onnx.save(model, tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


def written(tmp_path, text):
    (tmp_path / "p.vnnlib").write_text(text, "utf-8")
    return tmp_path / "p.vnnlib"


BOXES = (
    "(assert (or (and (<= -1 X_0 -0.9) (<= 0 X_1 0.1)) (and (<= 0.5 X_0 0.6) (<= 0.3 X_1 0.3))))"
)


@pytest.mark.parametrize(
    ("formula", "status"),
    [
        (SQUARE + "(assert (>= Y_0 2.001))", "unsat"),
        (SQUARE + "(assert (>= Y_0 2))", "sat"),
        (SQUARE + "(assert (<= X_0 0.1)) (assert (> Y_1 0.1))", "unknown"),
        (SQUARE + "(assert (<= Y_0 0.5)) (assert (>= Y_1 0.51))", "unsat"),
        (SQUARE + "(assert (and (<= Y_0 0.5) (>= Y_1 0.49)))", "sat"),
        (SQUARE + "(assert (or (>= Y_0 3) (<= Y_1 -0.999)))", "sat"),
        (BOXES + "(assert (or (<= Y_0 0.79) (>= Y_0 1.11)))", "unsat"),
        (BOXES + "(assert (<= Y_0 0.81))", "sat"),
        (SQUARE + "(assert (>= (- Y_1 X_0) 0.01))", "unsat"),
        (SQUARE + "(assert (<= (+ X_0 X_1) -1.5)) (assert (>= Y_1 -0.49))", "unsat"),
    ],
)
def test_the_verdict_on_a_file_is_that_of_the_closed_form(network, tmp_path, formula, status):
    found = verify(network, written(tmp_path, DECLARED + formula), 1 if status == "unknown" else 20)
    assert found.status == status and bool(found) == (status == "unsat")


def test_the_command_writes_a_counterexample_that_onnxruntime_confirms(toughen, network, tmp_path):
    claim = tmp_path / "p.vnnlib.gz"
    claim.write_bytes(gzip.compress((DECLARED + BOXES + "(assert (<= Y_0 0.81))").encode()))
    said = toughen("verify", network, claim, "--out", tmp_path / "out/answer").stdout
    assert said == (tmp_path / "out/answer").read_text("utf-8")
    assert re.fullmatch(r"sat\n\((\([XY]_\d -?[\d.]+\)(\n )?){4}\)\n", said)
    x0, x1, *y = map(float, re.findall(r" (-?[\d.]+)\)", said))
    feed = {"x": np.float32([x0, x1]).reshape(1, 1, 1, 2)}
    assert onnxruntime.InferenceSession(network).run(None, feed)[0][0].tolist() == y
    assert 0.5 <= x0 <= 0.6 and x1 == 0.3 and y[0] <= 0.81


def test_an_open_property_says_why_and_how_near_it_came(toughen, network, tmp_path):
    claim = written(tmp_path, DECLARED + SQUARE + "(assert (> Y_0 2))")
    said = toughen("verify", network, claim)
    assert said.stdout == "unknown\n" and "allowance for rounding" in said.stderr
    hurried = verify(network, claim, 1e-9)
    assert (hurried.status, hurried.reason) == ("unknown", "time")
    assert -1e-4 < verify(network, claim).bound <= 0


def test_a_property_in_python_has_limits_weights_and_both_connectives():
    def status(claim):
        return verify(distances(), claim, 20).status

    box = -torch.ones(2), 1
    assert status(Property(*box, at_least=[-0.01, -1.01], at_most=2.01)) == "unsat"
    found = verify(distances(), Property(*box, at_most=[np.inf, 0.9]))
    assert found.outputs.tolist() == distances()(found.counterexample.float()).tolist()
    assert found.counterexample[0] > 0.9
    assert status(Property(*box, weights=[1, -1], at_least=-0.01)) == "unsat"
    far, near = Property(*box, at_least=[0.5, -9]), Property(*box, at_most=[9, 0.51])
    assert [status(far), status(near), status(far | near)] == ["sat", "sat", "unsat"]
    assert status((far | near) & Property([2, 2], [3, 3], at_most=5.9)) == "sat"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Property([0, 1], [1, 0], at_most=1), "upper end no smaller"),
        (lambda: Property([0, 0], np.inf, at_most=1), "finite"),
        (lambda: Property([0, 0], 1), "Give at_least or at_most"),
        (lambda: Property([0, 0], [1, 1, 1], at_most=1), "arrays of one shape"),
        (lambda: Property([0, 0], 1, at_most=[1, 2, 3]), "about 3 outputs, but the network has 2"),
        (lambda: Property([0, 0, 0], 1, at_most=1), r"fails on a sample shaped \(3,\)"),
        (
            lambda: Property([0, 0], 1, at_most=1) | Property([0, 0], 2, at_most=1),
            "same single box",
        ),
    ],
)
def test_a_property_that_makes_no_sense_is_refused(make, cause):
    with pytest.raises(ToughenError, match=cause):
        verify(distances(), make())


def test_a_network_that_does_not_fit_or_is_damaged_is_refused(toughen, network, tmp_path):
    third = "(declare-const X_2 Real) (assert (<= 0 X_2 1))"
    claim = written(tmp_path, DECLARED + third + SQUARE)
    assert (
        "has 3 inputs, but the network takes 2" in toughen("verify", network, claim, code=2).output
    )
    network.write_bytes(network.read_bytes()[:100])
    assert "onnxruntime can't read" in toughen("verify", network, claim, code=2).output
    assert "missing.onnx" in toughen("verify", tmp_path / "missing.onnx", claim, code=2).output


class Recurrent(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.head = layer, nn.Linear(4, 1)

    def forward(self, x):
        is_attention = isinstance(self.layer, nn.TransformerEncoderLayer)
        padding = torch.tensor([[False, False, True]])
        states = self.layer(x, src_key_padding_mask=padding) if is_attention else self.layer(x)[0]
        return self.head(states[:, 1])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.LSTM(4, 6, 2, batch_first=True, proj_size=4),
        lambda: nn.GRU(4, 2, batch_first=True, bidirectional=True, bias=False),
        lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
    ],
    ids=["lstm", "gru", "transformer"],
)
def test_a_sequence_model_is_proved_to_within_twice_its_true_range(layer):
    model, x = Recurrent(layer()).eval(), torch.randn(3, 4)
    (slope,) = torch.autograd.grad(centre := model(x.requires_grad_()[None]), x)
    x = x.detach()
    rise = (model((x + 0.01 * slope.sign())[None]) - centre).item()
    box, centre = (x - 0.01, x + 0.01), centre.item()
    assert verify(model, Property(*box, at_most=centre + 2 * rise), 60).status == "unsat"
    assert verify(model, Property(*box, at_most=centre + 0.98 * rise), 60).status == "sat"


def masked_twice(x):
    scores = x + torch.tensor([0, -1e4, 0])
    return scores.masked_fill(torch.tensor([False, False, True]), -1e9).softmax(1)[:, :1]


@pytest.mark.parametrize(
    ("function", "claim", "statuses"),
    [
        (masked_twice, Property(0, [1, 10010, 1], at_least=0.5), {"sat", "unknown"}),
        (masked_twice, Property(0, [1, 1, 1], at_least=0.9), {"unsat"}),
        (
            lambda x: torch.logical_and(x > 0.5, torch.tensor([0.25])).float(),
            Property([0], [1], at_most=0.5),
            {"sat"},
        ),
        (torch.clone, Property([0], [0.7], at_most=0.69999999), {"unknown"}),
        (torch.relu, Property([-1], [1], at_least=0), {"unsat"}),
        (lambda x: 3 * x, Property([1], [1], at_most=3), {"unknown"}),
    ],
    ids=[
        "a score beyond its mask",
        "masks",
        "truth",
        "a rounded end",
        "exactly at a limit",
        "a point",
    ],
)
def test_edge_cases_get_no_false_verdict(function, claim, statuses):
    assert verify(Lambda(function), claim, 1).status in statuses


def test_a_condition_on_inputs_is_on_them_as_they_are_written(tmp_path):
    formula = "(assert (<= 0 X_0 0.7)) (assert (<= 0 X_1 0.7)) (assert (>= (+ X_0 X_1) 1.4))"
    assert verify(distances(), written(tmp_path, DECLARED + formula), 1).status != "unsat"


def test_products_in_fewer_bits_are_allowed_for():
    claim = Property([-1, -1], 1, at_most=2.001)
    with Float32Flags("medium", True, ("tf32",) * 3 + ("bf16", "ieee", "ieee")).applied():
        assert verify(distances(), claim, 1).status != "unsat"
