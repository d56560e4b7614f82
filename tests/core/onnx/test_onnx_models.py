"""ONNX files as models: onnxruntime judges them, and attacks and proofs use their torch form."""

import copy
import json

import numpy as np
import onnx
import pandas
import pytest
import torch
import yaml
from onnx_graphs import graph, saved
from safetensors.torch import load_file
from torch import nn

from corpora import reviews, tokenizer_of, write_table
from toughen.core import (
    PGD,
    BlackBox,
    LInf,
    MultiLabel,
    ToughenError,
    Typos,
    evaluate,
    fit,
    open_model,
)
from toughen.core.models.black_box import box_in
from toughen.core.models.onnx import operators, program
from toughen.core.models.onnx.model import in_torch, onnx_in
from toughen.core.runs import migrate

W = torch.tensor([[1.0, -1], [-2, 2], [0.5, -0.5], [1, -1]])
X = torch.randn(40, 4, generator=torch.Generator().manual_seed(0))
Y, EPS = (X @ W).argmax(1), 0.2
# A linear model's worst case lowers its margin by eps times the L1 norm of its weights.
ROBUST = (X @ W[:, 0]).abs() > EPS * W[:, 0].abs().sum()
LINEAR = "(float[1,4] x) => (float[1,2] y) { y = MatMul(x, w) }"


def attacked(model, data=(X, Y), **keys):
    return evaluate(model, data, LInf(EPS), progress=False, **{"suite": PGD(steps=5)} | keys)


def both_ways(file, x, **keys):
    """What onnxruntime gives, once the torch form is known to give the same."""
    model = open_model(file, **keys)
    with in_torch(model):
        ours = model(x)
    torch.testing.assert_close(ours, model(x), atol=1e-4, rtol=1e-4, check_dtype=False)
    return model(x)


def table_of(folder):
    rows = [[*row, label] for row, label in zip(X.tolist(), Y.tolist(), strict=True)]
    write_table(folder / "d.csv", rows, ("a", "b", "c", "d", "label"))
    return folder / "d.csv"


@pytest.mark.parametrize("last", ["Identity", "Softmax"])
def test_attacks_and_proofs_reach_a_linear_files_closed_form(tmp_path, last):
    nodes = f"f = Reshape(x, flat) z = MatMul(f, w) y = {last}(z)"
    source = f"(float[1,2,2] x) => (float[1,2] y) {{ {nodes} }}"
    file = saved(tmp_path, source, {"w": 30 * W, "flat": [1, 4]})
    result = attacked(file, (X.view(-1, 2, 2), Y), suite="verify")
    assert result.survived.equal(ROBUST) and result.proved.equal(ROBUST) and result.trusted


def test_an_attack_called_alone_and_a_substitute_get_gradients(tmp_path):
    file = saved(tmp_path, LINEAR, {"w": W})
    delta = PGD(steps=5)(file, (X, Y), LInf(EPS))
    assert (((X + delta) @ W).argmax(1) == Y).equal(ROBUST)
    box = BlackBox(lambda x: (x @ W.numpy()).argmax(1), queries=20)
    assert attacked(box, suite="fast", transfer=open_model(file)).survived.equal(ROBUST)


def test_onnxruntime_gives_every_verdict(tmp_path):
    model = open_model(saved(tmp_path, LINEAR, {"w": W}))
    assert attacked(model).survived.equal(ROBUST)
    onnx_in(model)[0].network.weights()["w"].neg_()  # The torch form now gets every sample wrong.
    result = attacked(model)
    assert result.clean.accuracy == 1 and result.survived[ROBUST].all()


@pytest.mark.parametrize(
    ("batch", "nodes", "way"),
    [
        ("n", "y = Tanh(x)", "as_written"),
        ("n", "y = Reshape(x, row)", "reshaped"),
        (
            "1",
            "a = Reshape(x, square) b = Transpose<perm=[2,0,1]>(a) c = Reshape(b, tall) "
            "d = Transpose<perm=[1,0,2]>(c) y = Reshape(d, row)",
            "reshaped",
        ),
        ("1", "a = Concat<axis=1>(token, x) y = Softmax(a)", "as_written"),
        ("1", "m = ReduceMean(x) y = Sub(x, m)", "mapped"),
        ("n", "m = ReduceMean(x) y = Sub(x, m)", "mapped"),
        ("1", "a = Squeeze(x) y = Softmax<axis=0>(a)", "mapped"),
        ("3", "y = Reshape(x, three)", "reshaped"),
    ],
)
def test_each_sample_of_a_batch_gets_the_answer_that_it_gets_alone(tmp_path, batch, nodes, way):
    shapes = {"row": [1, -1], "square": [1, 2, 2], "tall": [2, 1, 2], "three": [3, 4]}
    source = f"(float[{batch},4] x) => (float[] y) {{ {nodes} }}"
    model = open_model(saved(tmp_path, source, shapes | {"token": (1, 1)}))
    alone = torch.cat([model(row[None]) for row in X[:7]])
    with in_torch(model):
        torch.testing.assert_close(model(X[:7]), alone)
    torch.testing.assert_close(model(X[:7]), alone)
    assert onnx_in(model)[0].way == way


@pytest.mark.parametrize(
    ("port", "nodes", "gain"),
    [
        ("double[n,4]", "f = Cast<to=1>(x)", 1),
        ("float16[n,4]", "f = Cast<to=1>(x)", 1),
        ("uint8[n,4]", "f = Cast<to=1>(x)", 255),
        ("float[]", "f = Identity(x)", 1),
        ("float[1,1,4,1]", "f = Flatten(x)", 1),
    ],
)
def test_an_input_is_given_as_it_is_declared(tmp_path, port, nodes, gain):
    file = saved(tmp_path, f"({port} x) => (float[] y) {{ {nodes} y = MatMul(f, w) }}", {"w": W})
    x = torch.randint(256, (5, 4)) / (256 if gain == 1 else 255)
    torch.testing.assert_close(both_ways(file, x), gain * x @ W, atol=1e-3, rtol=1e-4)


def test_levels_are_taken_as_they_are_and_no_proof_ignores_their_rounding(tmp_path):
    source = "(uint8[n,4] x) => (float[n,2] y) { f = Cast<to=1>(x) y = MatMul(f, w) }"
    file, x = saved(tmp_path, source, {"w": W}), torch.tensor([[3.4, 3.6, -5, 300]])
    assert open_model(file)(x).equal(torch.tensor([[3.0, 4, 0, 255]]) @ W)
    with pytest.raises(ToughenError, match="no exact graph"):
        attacked(file, (10 * X.abs(), Y), suite="verify")


def test_columns_are_fed_by_their_names(tmp_path):
    ports = ", ".join(f"float[n,1] {name}" for name in "abcd")
    source = f"({ports}) => (float[n,2] y) {{ x = Concat<axis=1>(a, b, c, d) y = MatMul(x, w) }}"
    file, frame = saved(tmp_path, source, {"w": W}), pandas.DataFrame(X.numpy(), columns=[*"abcd"])
    assert attacked(file, (frame[[*"dcba"]], Y)).survived.equal(ROBUST)
    with pytest.raises(ToughenError, match=r"4 inputs, a, b, c.* d"):
        attacked(file, (X[:, :3], Y))


@pytest.mark.parametrize(
    "written", ["{0: 'cat', 1: 'dog'}", '{"1": "dog", "0": "cat"}', '["cat", "dog"]', "cat, dog"]
)
def test_classes_come_from_the_metadata(tmp_path, written):
    file = saved(tmp_path, LINEAR, {"w": W}, metadata={"labels": "a,b,c", "classes": written})
    assert open_model(file).class_names == BlackBox(file).class_names == ["cat", "dog"]


@pytest.mark.parametrize(
    ("first", "second", "nodes"),
    [
        ("features", "y", "features = Neg(x) y = MatMul(x, w)"),
        ("h", "y", "h = Mul(x, one) y = MatMul(h, w)"),
        ("other", "logits", "other = Neg(x) logits = MatMul(x, w)"),
        ("z", "y", "z = MatMul(x, w) y = Softmax(z)"),
    ],
)
def test_the_scores_are_told_from_other_outputs(tmp_path, first, second, nodes):
    source = f"(float[n,4] x) => (float[] {first}, float[n,2] {second}) {{ {nodes} }}"
    torch.testing.assert_close(both_ways(saved(tmp_path, source, {"w": W, "one": 1.0}), X), X @ W)


def test_a_key_chooses_between_two_heads(tmp_path):
    nodes = "mass = Neg(x) kind = MatMul(x, w)"
    source = f"(float[n,4] x) => (float[n,4] mass, float[n,2] kind) {{ {nodes} }}"
    file = saved(tmp_path, source, {"w": W})
    with pytest.raises(ToughenError, match=r"mass.*kind.*model\.output="):
        open_model(file)
    with pytest.raises(ToughenError, match=r"mass.*kind"):
        open_model(file, output="size")
    torch.testing.assert_close(both_ways(file, X, output="kind"), X @ W)
    assert open_model(file, output="kind", queries=50)(X).argmax(1).equal(Y)


def test_a_converted_classifier_has_gradients_and_keeps_its_own_decisions(tmp_path):
    weights = ", ".join(map(str, W.T.flatten().tolist()))
    settings = f'coefficients=[{weights}], classlabels_ints=[-1, 1], post_transform="LOGISTIC"'
    nodes = f"label, p = ai.onnx.ml.LinearClassifier<{settings}, intercepts=[50.0, 50.0]>(x)"
    nodes += " chances = ai.onnx.ml.ZipMap<classlabels_int64s=[-1, 1]>(p)"
    source = f"(float[n,4] x) => (int64[n] label, seq(map(int64, float)) chances) {{ {nodes} }}"
    model = open_model(saved(tmp_path, source))
    assert onnx_in(model) and model.class_names == ["-1", "1"]
    assert model(X).argmax(1).equal(Y)  # Both of its scores round to 1.


def test_a_decision_with_a_threshold_of_its_own_is_queried(tmp_path):
    nodes = "y = MatMul(x, w) s = Add(y, b) label = ArgMax<axis=1, keepdims=0>(s)"
    source = f"(float[n,4] x) => (int64[n] label, float[n,2] y) {{ {nodes} }}"
    model = open_model(saved(tmp_path, source, {"w": W, "b": [0.0, 2]}))
    assert box_in(model) and model(X).argmax(1).equal((X @ W + torch.tensor([0, 2])).argmax(1))


def test_a_sequence_of_chances_is_a_label_each(tmp_path):
    nodes = "z = MatMul(x, w) p = Softmax(z) n = Neg(z) q = Softmax(n) y = SequenceConstruct(p, q)"
    file = saved(tmp_path, f"(float[n,4] x) => (seq(float) y) {{ {nodes} }}", {"w": W})
    result = attacked(file, (X, torch.stack([Y, 1 - Y], 1)), task=MultiLabel())
    assert result.clean.accuracy == 1 and result.survived.equal(ROBUST)


def test_weights_in_another_file_are_read(tmp_path):
    keys = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(graph(LINEAR, {"w": W}), tmp_path / "m.onnx", **keys)
    torch.testing.assert_close(both_ways(tmp_path / "m.onnx", X), X @ W)


def test_a_search_on_a_quantised_file_sees_its_decisions(tmp_path):
    nodes = "q = QuantizeLinear(x, s, z) r = DequantizeLinear(q, s, z) y = MatMul(r, w)"
    weights = {"w": W, "s": 0.25, "z": np.uint8(128)}
    model = open_model(saved(tmp_path, f"(float[n,4] x) => (float[n,2] y) {{ {nodes} }}", weights))
    x = torch.randn(300, 4)
    decided, searched = model(x).argmax(1), model(x.requires_grad_())
    assert searched.argmax(1).equal(decided) and not decided.equal((x @ W).argmax(1))
    assert torch.autograd.grad(searched[:, 0].sum(), x)[0].allclose(W[:, 0])


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("z = MatMul(x, w) y = Hardmax(z)", "operator Hardmax"),
        ("z = MatMul(x, w) g = Greater(z, zero) y = Cast<to=1>(g)", "discrete steps"),
        ("z = MatMul(x, w) y = Sinh(z)", "differ from onnxruntime"),
    ],
)
def test_a_file_that_torch_cannot_follow_is_queried(tmp_path, monkeypatch, nodes, reason):
    monkeypatch.setattr(program, "OPERATORS", {**operators.OPERATORS, "Sinh": lambda x: -x})
    source = f"(float[n,4] x) => (float[n,2] y) {{ {nodes} }}"
    model = open_model(saved(tmp_path, source, {"w": W, "zero": 0.0}))
    with pytest.warns(UserWarning, match=reason):
        result = attacked(model, (X[~ROBUST][:2], Y[~ROBUST][:2]), suite="fast", effort=0.05)
    assert box_in(model) and result.clean.accuracy == 1


def test_an_audit_stores_no_weights_and_remembers_a_fall_back(tmp_path, toughen, monkeypatch):
    source = "(float[n,4] x) => (float[n,2] y) { z = MatMul(x, w) y = Sinh(z) }"
    file, keys = (
        saved(tmp_path, source, {"w": W}),
        [f"threat.eps={EPS}", "eval.eps=[]", "adapter=timeseries"],
    )
    toughen("audit", file, table_of(tmp_path), *keys, "--out", tmp_path / "a")
    (found,) = json.loads((tmp_path / "a/results.json").read_text("utf-8"))["evaluations"]
    assert found["robust"]["correct"] == ROBUST.sum()
    assert not load_file(tmp_path / "a/model.safetensors")
    monkeypatch.setattr(program, "OPERATORS", {**operators.OPERATORS, "Sinh": lambda x: -x})
    keys += ["eval.limit=2", "eval.effort=0.05"]
    said = toughen("audit", file, tmp_path / "d.csv", *keys, "--out", tmp_path / "b").output
    assert "differ from onnxruntime" in " ".join(said.split())
    assert yaml.safe_load((tmp_path / "b/recipe.yaml").read_text("utf-8"))["model"]["queries"]


def test_a_run_of_format_1_keeps_its_black_box(tmp_path):
    model = {"name": str(tmp_path / "model.onnx"), "queries": None}
    written = migrate.document({"format": 1, "model": model, "train": {}, "eval": {}})
    assert written["model"]["queries"] == 10_000


def test_a_file_is_copied_with_its_session_and_is_not_trained(tmp_path):
    model = open_model(saved(tmp_path, LINEAR, {"w": W}))
    copied = copy.deepcopy(model)
    onnx_in(copied)[0].network.weights()["w"].neg_()
    assert model(X.clone().requires_grad_()).argmax(1).equal(Y) and copied(X).argmax(1).equal(Y)
    with pytest.raises(ToughenError, match="ONNX model can't be trained"):
        fit(model, (X, Y), threat=LInf(EPS), epochs=1, progress=False)


class Bag(nn.Module):
    """The mean of its tokens' embeddings, through one layer."""

    def __init__(self, tokens):
        super().__init__()
        self.embed, self.head = nn.Embedding(tokens, 6), nn.Linear(6, 2)

    def forward(self, x, mask):
        x = x if x.is_floating_point() else self.embed(x)
        return self.head((x * mask[..., None]).sum(1).tanh())


@pytest.mark.parametrize("threat", [LInf(0.4), Typos(1)], ids=["embeddings", "typos"])
def test_a_file_that_takes_tokens_gets_its_modules_verdicts(tmp_path, threat):
    tokenizer, sentences = tokenizer_of("bert"), [row[0] for row in reviews(8)]
    module = Bag(len(tokenizer)).eval()
    nodes = (
        "e = Gather(table, ids) f = Cast<to=1>(attention_mask) m = Unsqueeze(f, last) "
        "k = Mul(e, m) s = ReduceSum<keepdims=0>(k, steps) h = Tanh(s) y = Gemm<transB=1>(h, w, b)"
    )
    source = f"(int64[n,t] ids, int64[n,t] attention_mask) => (float[n,2] y) {{ {nodes} }}"
    weights = dict(zip(("table", "w", "b"), module.state_dict().values(), strict=True))
    file = saved(tmp_path, source, weights | {"last": [2], "steps": [1]})
    keys = {"tokenizer": tokenizer, "progress": False, "suite": "pgd"}
    with pytest.warns(UserWarning, match="takes no token_type_ids"):
        theirs = evaluate(module, sentences, threat, **keys)
    ours = evaluate(file, sentences, threat, **keys)
    assert ours.survived.equal(theirs.survived) and not ours.survived.all()
    with pytest.raises(ToughenError, match="tokenizer"):
        evaluate(file, sentences, Typos(1), progress=False)


def test_clips_are_given_with_their_frames_first_if_the_file_declares_that(tmp_path):
    node = "y = ReduceMean <axes = [1, 3, 4], keepdims = 0> (x)"
    file = saved(tmp_path, f"(float[1,5,3,4,4] x) => (float[1,3] y) {{ {node} }}")
    clips = torch.randn(2, 3, 5, 4, 4)
    torch.testing.assert_close(both_ways(file, clips), clips.mean((2, 3, 4)))


@pytest.mark.parametrize(
    ("pixels", "order", "converted"),
    [
        ("NominalRange_0_255", "Bgr8", lambda x: 255 * x.flip(1)),
        ("normalized_1_1", "Rgb8", lambda x: 2 * x - 1),
    ],
)
def test_images_get_the_range_and_the_order_in_the_metadata(tmp_path, pixels, order, converted):
    metadata = {"Image.NominalPixelRange": pixels, "Image.BitmapPixelFormat": order}
    source = "(float[1,3,1,2] x) => (float[1,6] y) { y = Flatten(x) }"
    file = saved(tmp_path, source, metadata=metadata)
    x = torch.rand(40, 3, 1, 2, generator=torch.Generator().manual_seed(0))
    expected = converted(x).flatten(1)
    torch.testing.assert_close(both_ways(file, x), expected)
    torch.testing.assert_close(both_ways(file, converted(x)), expected)
    torch.testing.assert_close(both_ways(file, x, input_std=1), x.flatten(1))
    top = x.flatten(1).topk(2).values
    result = evaluate(file, (x, expected.argmax(1)), LInf(0.05), suite="verify", progress=False)
    robust = top[:, 0] - top[:, 1] > 0.1
    assert result.survived.equal(robust) and result.proved.equal(robust)
