"""Operators in torch, against onnxruntime and against finite differences."""

import numpy as np
import pytest
import torch
from onnx_graphs import graph

from toughen.core.models.onnx.network import Network
from toughen.core.models.onnx.operators.base import Unsupported
from toughen.core.models.onnx.runtime import session_of

MAPS, STEPS, ROWS = (2, 4, 7, 6), (5, 2, 4), (3, 4)
LSTM = {"w": (2, 12, 4), "r": (2, 12, 3), "b": (2, 24)}
GRU = {"w": (1, 9, 4), "r": (1, 9, 3), "b": (1, 18)}
BOTH = 'hidden_size=3, direction="bidirectional"'
MS, ML = "com.microsoft.", "ai.onnx.ml."
UNARY = "Abs Erf Exp Neg Relu Sigmoid Tanh Softplus Softsign HardSwish HardSigmoid Elu Selu Celu"

# The nodes that make y from x, the shape of x, the weights, and the opset.
CASES = [
    *((f"y = {name}(x)", ROWS, {}, 17) for name in UNARY.split()),
    ("y = Clip<min=-0.5, max=0.5>(x)", ROWS, {}, 7),
    ("y = Clip(x, , high)", ROWS, {"high": 0.5}, 13),
    ("y = PRelu(x, slope)", MAPS, {"slope": (4, 1, 1)}, 17),
    ("y = PRelu(x, slope)", MAPS, {"slope": (6,)}, 17),
    ('y = Gelu<approximate="tanh">(x)', ROWS, {}, 20),
    ("p = Pow(x, two) m = Max(p, w, x) y = Mean(m, x)", ROWS, {"two": 2.0, "w": (4,)}, 17),
    ("y = Softmax(x)", MAPS, {}, 11),
    ("y = LogSoftmax<axis=1>(x)", MAPS, {}, 13),
    ("y = ReduceMean<axes=[1, 3], keepdims=0>(x)", MAPS, {}, 11),
    ("y = ReduceL2(x, axes)", MAPS, {"axes": [-1]}, 18),
    ("y = CumSum<exclusive=1, reverse=1>(x, axis)", ROWS, {"axis": 1}, 17),
    ("y, at = TopK(x, k)", ROWS, {"k": [2]}, 17),
    ("y = Gemm<alpha=0.5, beta=2.0, transA=1>(x, w, b)", ROWS, {"w": (3, 2), "b": (1, 2)}, 17),
    ('y = Einsum<equation="ij,kj->ik">(x, w)', ROWS, {"w": (2, 4)}, 17),
    ("y = LRN<size=3, alpha=0.5>(x)", MAPS, {}, 17),
    ("y = LayerNormalization<axis=2>(x, w, b)", MAPS, {"w": (7, 6), "b": (7, 6)}, 17),
    ("y = InstanceNormalization(x, w, w)", MAPS, {"w": (4,)}, 17),
    ("y = GroupNormalization<num_groups=2>(x, w, w)", MAPS, {"w": (4,)}, 21),
    ("y = BatchNormalization(x, w, w, w, v)", MAPS, {"w": (4,), "v": [1.0, 2, 3, 4]}, 9),
    ("y = Conv<group=2, pads=[0,1,2,0], dilations=[2,1]>(x, w)", MAPS, {"w": (6, 2, 2, 3)}, 17),
    ('y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)', MAPS, {"w": (1, 4, 2, 3)}, 17),
    (
        "y = ConvTranspose<strides=[2,2], pads=[1,0,0,1], output_padding=[1,1]>(x, w, b)",
        MAPS,
        {"w": (4, 2, 3, 3), "b": (2,)},
        17,
    ),
    (
        'y = ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(x, w)',
        MAPS,
        {"w": (4, 1, 3, 3)},
        17,
    ),
    *(
        (f"y = {pool}kernel_shape=[3,3], strides=[2,2], {padding}>(x)", MAPS, {}, 19)
        for pool in ("MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, ")
        for padding in ("pads=[1,1,1,1]", "pads=[0,1,1,1], ceil_mode=1", 'auto_pad="SAME_UPPER"')
    ),
    *(
        (
            f'y = Resize<mode="{mode}", coordinate_transformation_mode="{way}">(x, , s)',
            MAPS,
            {"s": [1, 1, 1.5, 0.5]},
            19,
        )
        for mode in ("nearest", "linear", "cubic")
        for way in ("half_pixel", "asymmetric", "align_corners")
    ),
    ('y = Resize<mode="linear", antialias=1>(x, , , n)', MAPS, {"n": [2, 4, 3, 4]}, 19),
    ('y = Resize<mode="linear">(x, s)', MAPS, {"s": [1, 1, 2.0, 2]}, 10),
    ("y = Upsample<scales=[1.0, 1.0, 2.0, 3.0]>(x)", MAPS, {}, 7),
    ('y = Pad<pads=[0,0,1,2,0,0,2,0], mode="reflect">(x)', MAPS, {}, 7),
    ("y = Pad(x, pads, value)", ROWS, {"pads": [1, -1, 0, 2], "value": 3.0}, 13),
    ("y = Slice<starts=[1], ends=[99], axes=[1]>(x)", ROWS, {}, 9),
    (
        "y = Slice(x, a, b, c, d)",
        MAPS,
        {"a": [-1, 1], "b": [-99, 5], "c": [2, 3], "d": [-2, 3]},
        13,
    ),
    ("a, y = Split<axis=2, num_outputs=2>(x)", MAPS, {}, 18),
    ("u = Unsqueeze<axes=[0, 3]>(x) y = Squeeze<axes=[0]>(u)", ROWS, {}, 11),
    ("d = DepthToSpace<blocksize=2>(x) y = SpaceToDepth<blocksize=2>(d)", MAPS, {}, 17),
    ("y = Gather<axis=1>(x, at)", ROWS, {"at": [[-1, 0], [2, 2]]}, 17),
    ("y = GatherND<batch_dims=1>(x, at)", MAPS, {"at": [[1, 2], [3, 0]]}, 17),
    ("y = ScatterND(x, at, w)", ROWS, {"at": [[2]], "w": (1, 4)}, 17),
    ("y = ReverseSequence(x, n)", STEPS, {"n": [3, 5]}, 17),
    ("s = SplitToSequence<axis=1>(x) y = ConcatFromSequence<axis=0>(s)", ROWS, {}, 17),
    (f"y, h, c = LSTM<{BOTH}>(x, w, r, b)", STEPS, LSTM, 17),
    (
        f"y, h, c = LSTM<{BOTH}>(x, w, r, b, n, , , p)",
        STEPS,
        LSTM | {"n": np.int32([3, 5]), "p": (2, 9)},
        17,
    ),
    (f"a, h, y = LSTM<{BOTH}>(x, w, r, b, , s, s)", STEPS, LSTM | {"s": (2, 2, 3)}, 17),
    ("y, h = GRU<hidden_size=3, linear_before_reset=1>(x, w, r, b)", STEPS, GRU, 17),
    (
        'a, y = GRU<hidden_size=3, activations=["HardSigmoid", "Tanh"], '
        "activation_alpha=[0.2], activation_beta=[0.5]>(x, w, r, b)",
        STEPS,
        GRU,
        17,
    ),
    (
        'y, h = RNN<hidden_size=3, direction="reverse">(x, w, r)',
        STEPS,
        {"w": (1, 3, 4), "r": (1, 3, 3)},
        17,
    ),
    ("w = HannWindow(n) y = STFT(x, hop, w)", (2, 16, 1), {"n": 8, "hop": 4}, 17),
    ("y = Attention<is_causal=1>(x, x, x)", MAPS, {}, 23),
    (
        f"y = {MS}Attention<num_heads=2>(x, w, b, n)",
        STEPS,
        {"w": (4, 12), "b": (12,), "n": np.int32([1, 2, 2, 1, 2])},
        17,
    ),
    (f"y = {MS}MultiHeadAttention<num_heads=2>(x, x, x, b)", STEPS, {"b": (12,)}, 17),
    (f"y = {MS}SkipLayerNormalization(x, x, w, w, w)", STEPS, {"w": (4,)}, 17),
    (f"a = {MS}BiasGelu(x, w) b = {MS}FastGelu(a) y = {MS}QuickGelu(b)", ROWS, {"w": (4,)}, 17),
    (
        f'y = {MS}FusedConv<activation="Clip", activation_params=[0.0, 6.0]>(x, w)',
        MAPS,
        {"w": (1, 4, 2, 2)},
        17,
    ),
    (f"y = {MS}FusedMatMul<alpha=0.5, transB=1>(x, x)", STEPS, {}, 17),
    (
        f'a = {ML}Scaler<offset=[1.0], scale=[2.0]>(x) y = {ML}Normalizer<norm="L1">(a)',
        ROWS,
        {},
        17,
    ),
    (
        f"y = {ML}LinearRegressor<coefficients=[1.0, 2.0, 3.0, 4.0], intercepts=[1.0]>(x)",
        ROWS,
        {},
        17,
    ),
    (
        f"l, y = {ML}LinearClassifier<coefficients=[1.0, 2.0, 0.0, 4.0], intercepts=[1.0, 0.0], "
        'classlabels_ints=[3, 4], post_transform="SOFTMAX">(x)',
        (3, 2),
        {},
        17,
    ),
    (
        "y = If<then_branch = a () => (float[3,4] t) { t = Mul(x, w) }, "
        "else_branch = b () => (float[3,4] e) { e = Neg(x) }>(yes)",
        ROWS,
        {"w": (4,), "yes": True},
        17,
    ),
    (
        "z, y = Loop<body = b (int64 i, bool c, float[3,4] v) "
        "=> (bool d, float[3,4] n, float[3,4] s) "
        "{ d = Identity(c) n = Mul(v, x) s = Sin(n) }>(k, yes, x)",
        ROWS,
        {"k": 3, "yes": True},
        17,
    ),
]


def built(nodes, shape, weights, opset=17):
    sizes = ",".join(map(str, shape))
    model = graph(f"(float[{sizes}] x) => (float[] y) {{ {nodes} }}", weights, opset)
    return Network(model, ["x"], ["y"]), session_of(model.SerializeToString())


@pytest.mark.parametrize(("nodes", "shape", "weights", "opset"), CASES, ids=lambda v: str(v)[:40])
def test_an_operator_has_onnxruntimes_values_and_their_gradient(nodes, shape, weights, opset):
    (network, session), x = built(nodes, shape, weights, opset), torch.randn(shape)
    expected = torch.from_numpy(session.run(None, {"x": x.numpy()})[0])
    torch.testing.assert_close(network({"x": x})[0], expected, atol=1e-4, rtol=1e-4)
    network, x = network.double(), x.double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: network({"x": x})[0], x, fast_mode=True)


LEVELS = {"s": 0.05, "z": np.uint8(100), "w": np.int8([[9, -20], [3, 4], [-7, 1], [0, 30]])}
LEVELS |= {"ws": [0.02, 0.01], "wz": np.int8([0, 0]), "zero": np.uint8(0)}


@pytest.mark.parametrize(
    "nodes",
    [
        "q = QuantizeLinear(x, s, zero) y = DequantizeLinear(q, s, zero)",  # This is a ReLU.
        "q = QuantizeLinear(x, s, z) p = QLinearMatMul(q, s, z, w, ws, wz, s, z) "
        f"a = {MS}QLinearAdd(p, s, z, p, s, z, s, z) y = DequantizeLinear(a, s, z)",
        f"q = QuantizeLinear(x, s, z) y = {MS}QGemm(q, s, z, w, ws, wz)",
        "q, qs, qz = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, qz, wz) f = Cast<to=1>(p) "
        "k = Mul(qs, ws) y = Mul(f, k)",
        f"y = {MS}DynamicQuantizeMatMul(x, w, ws, wz)",
    ],
)
def test_a_quantised_graph_has_a_smooth_form_within_its_rounding(nodes):
    (network, session), x = built(nodes, ROWS, LEVELS), torch.randn(ROWS)
    expected = torch.from_numpy(session.run(None, {"x": x.numpy()})[0])
    torch.testing.assert_close(network({"x": x})[0], expected, atol=0.11, rtol=0)
    x = x.double().requires_grad_()
    assert network.rounds and torch.autograd.gradcheck(lambda x: network({"x": x})[0], x)


def test_every_operator_that_an_output_lacks_is_named():
    nodes = "a = Hardmax(x) y = Det(a) z = Neg(x)"
    model = graph(f"(float[2,2] x) => (float[] y, float[] z) {{ {nodes} }}")
    with pytest.raises(Unsupported, match=r"Hardmax.*Det"):
        Network(model, ["x"], ["y"])
    assert Network(model, ["x"], ["z"])({"x": torch.ones(2, 2)})[0].sum() == -4


def test_weights_are_named_parameters_and_shapes_stay_out_of_an_exported_graph():
    nodes = (
        "k = Constant<value = float[4] {1, 2, 3, 4}>() a = Mul(x, k) b = Add(a, w) s = Shape(b) "
        "f = Cast<to=1>(s) g = Mul(f, factors) t = Cast<to=7>(g) y = Reshape(b, t)"
    )
    network, _ = built(nodes, ROWS, {"w": (4,), "factors": [2.0, 0.5]})
    assert set(network.weights()) == {"k", "w"} and not network.state_dict()
    program = torch.export.export(network, ({"x": torch.ones(ROWS)},), strict=False)
    called = [node.target._opname for node in program.graph.nodes if node.op == "call_function"]
    assert called == ["mul", "add", "reshape"]
    x = torch.randn(ROWS)
    assert program.module()({"x": x})[0].equal(
        (x * network.weights()["k"] + network.weights()["w"]).view(6, 2)
    )
