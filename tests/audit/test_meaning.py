"""A model's task and classes come from the model. What isn't a classifier isn't scored as one."""

import json

import datasets
import numpy as np
import onnx
import pandas
import pytest
import timm
import torch
import transformers
from onnx import TensorProto, helper
from torch import nn

from corpora import RobustTrainer, reviews, save_model, untrained, write_table, write_wordnet
from toughen.core import (
    PGDAT,
    BlackBox,
    Classification,
    LInf,
    Progress,
    Regression,
    ToughenError,
    evaluate,
)
from toughen.core.data.samples import sample_across_classes
from toughen.core.models.adoption import task_for
from toughen.core.runs.workflow import read_plan

ML = {"domain": "ai.onnx.ml"}
X = 4 * np.eye(3, dtype="f")
BRIEF = {"name": "pgd", "steps": 1}


def graph(file, nodes, outputs, tables=()):
    """It takes rows of three values. `outputs` are each a name, a type and a shape."""
    ports = [helper.make_tensor_value_info(*p) for p in [("x", 1, [None, 3]), *outputs]]
    stored = [onnx.numpy_helper.from_array(np.array(table), "table") for table in tables]
    sets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 2)]
    made = helper.make_graph(nodes, "g", ports[:1], ports[1:], stored)
    onnx.save(helper.make_model(made, opset_imports=sets, ir_version=9), file)
    return file


def classifier(file, form, classes):
    """Its class is that of the largest value."""
    kind, words = (TensorProto.STRING, True) if isinstance(classes[0], str) else (7, False)
    outputs, node = [("label", kind, [None]), ("scores", 1, [None, 3])], helper.make_node
    keys = {"classlabels_strings" if words else "classlabels_ints": classes, **ML}
    keys["coefficients"] = np.eye(3).ravel().tolist()
    top = [node("Identity", ["x"], ["scores"]), node("ArgMax", ["x"], ["top"], axis=1, keepdims=0)]
    values = {"values_strings" if words else "values_int64s": classes, **ML}
    both = (["x"], ["label", "scores"])
    nodes = {
        "linear": [node("LinearClassifier", *both, intercepts=[0.0] * 3, **keys)],
        "svm": [node("SVMClassifier", *both, rho=[0.0] * 3, kernel_params=[0.0] * 3, **keys)],
        "table": [*top, node("Gather", ["table", "top"], ["label"])],
        "encoder": [
            *top,
            node("LabelEncoder", ["top"], ["label"], keys_int64s=[0, 1, 2], **values),
        ],
    }
    used = nodes[form.removesuffix(" label")]
    return graph(file, used, outputs[: 1 if "label" in form else 2], [classes] * (form == "table"))


def clean(model, data, **keys):
    return evaluate(model, data, LInf(0.0), suite=BRIEF, **keys).clean.accuracy


@pytest.mark.parametrize("classes", [[1, 2, 3], [7, -1, 2], [2, 0, 1], ["z", "a", "m"]])
@pytest.mark.parametrize("form", ["linear", "svm", "table", "encoder", "linear label"])
def test_an_onnx_classifier_has_its_own_classes(tmp_path, form, classes):
    box = BlackBox(classifier(tmp_path / "m.onnx", form, classes))
    assert box.class_names == [str(name) for name in classes]
    assert box(torch.tensor(X)).argmax(1).tolist() == [0, 1, 2]


def test_an_onnx_class_that_turns_into_the_next_is_broken(tmp_path, planned):
    file = classifier(tmp_path / "m.onnx", "linear", [1, 2, 3])
    near = np.array([[0, 1, 0.9]] * 4, "f")
    result = evaluate(BlackBox(file, queries=200), (near, np.full(4, 2)), LInf(0.2))
    assert (result.clean.correct, result.robust.correct) == (4, 0)
    pandas.DataFrame(X, columns=[*"abc"]).assign(label=[1, 2, 3])[:2].to_csv(tmp_path / "d.csv")
    plan, _ = planned(file, tmp_path / "d.csv", "data.ignore=[1]")
    assert plan.classes == ["1", "2", "3"] and plan.test.labels.tolist() == [0, 1]


def test_an_onnx_regressor_brings_its_task_and_its_answers_a_tolerance(tmp_path, planned):
    node = helper.make_node("LinearRegressor", ["x"], ["y"], coefficients=[1.0, 0, 0], **ML)
    file = graph(tmp_path / "m.onnx", [node], [("y", 1, [None, 1])])
    pandas.DataFrame(X + 0.5, columns=[*"abc"]).to_csv(tmp_path / "d.csv", index=False)
    task = planned(file, tmp_path / "d.csv")[0].test.task
    assert task.name == "regression" and 0 < task.tolerance < 2
    assert evaluate(BlackBox(file, queries=20), (X, X[:, 0]), LInf(0.0)).clean.rmse == 0


def test_an_onnx_embedder_is_refused(tmp_path):
    node = helper.make_node("Identity", ["x"], ["sentence_embedding"])
    file = graph(tmp_path / "m.onnx", [node], [("sentence_embedding", 1, [None, 3])])
    with pytest.raises(ToughenError, match="is an embedder"):
        evaluate(file, X, LInf(0.1))


def test_one_number_without_labels_is_asked_about(tmp_path, planned, net):
    for model in (nn.Linear(3, 1), lambda x: x[:, 0] + 0.5):
        with pytest.raises(ToughenError, match="gives one number"):
            evaluate(model, X, LInf(0.1))
    assert clean(nn.Linear(3, 1), X, task=Classification()) == 1
    assert clean(nn.Linear(3, 1), X, task=Regression(1)) == 1
    pandas.DataFrame(X + 0.5, columns=[*"abc"]).to_csv(tmp_path / "d.csv", index=False)
    with pytest.raises(ToughenError, match=r"task=regression.*task=classification"):
        planned(net, tmp_path / "d.csv", "model.classes=1")


@pytest.mark.parametrize(
    ("problem", "outputs", "task"),
    [("regression", 1, "regression"), ("multi_label_classification", 3, "multi-label")],
)
def test_a_head_of_transformers_brings_its_task(planned, tmp_path, problem, outputs, task):
    model, tokenizer = untrained(problem_type=problem, num_labels=outputs)
    texts = [text for text, _ in reviews(4)]
    data = write_table(tmp_path / "d.csv", [[text] for text in texts], ["text"])
    plan, _ = planned(save_model(tmp_path / "m", model, tokenizer), data, "threat=typos")
    assert plan.test.task.name == task and len(plan.classes) == outputs
    assert len(sample_across_classes(plan.attacked(3), 2, seed=0)) == 2
    assert task_for(model, texts, None).name == task


def test_a_regression_head_keeps_its_task_and_its_scale_in_training(tmp_path):
    model, tokenizer = untrained(problem_type="regression", num_labels=1)
    nn.init.ones_(model.classifier.bias)
    rows = [(text, 1 + n % 5) for n, (text, _) in enumerate(reviews(30))]
    keys = [f"data.path={write_table(tmp_path / 'd.csv', rows)}", f"model={tmp_path}/m"]
    save_model(tmp_path / "m", model, tokenizer)
    plan = read_plan("text/table", keys, Progress())
    expected = model(**tokenizer("good", return_tensors="pt")).logits
    assert plan.train.task.name == "regression"
    torch.testing.assert_close(plan.new_model().eval()(["good"]), expected)


def test_a_reranker_is_asked_about_even_with_two_labels(tmp_path, planned):
    model, tokenizer = untrained(num_labels=1)
    data = write_table(tmp_path / "d.csv", [("good", 1), ("bad", 0)])
    with pytest.raises(ToughenError, match="reranker"):
        planned(save_model(tmp_path / "m", model, tokenizer), data)
    with pytest.raises(ToughenError, match="reranker"):
        evaluate(model, (["good", "bad"], [1, 0]), LInf(0.1), tokenizer=tokenizer)


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        ("BertForTokenClassification", "token classifier"),
        ("BertModel", "embedder"),
        ("BertForQuestionAnswering", "question-answering"),
        ("BertForMaskedLM", "language model"),
    ],
)
def test_what_is_no_classifier_is_refused_but_serves_as_a_backbone(tmp_path, planned, kind, said):
    classifier, tokenizer = untrained(id2label=dict(enumerate(["O", "B-PER", "I-PER"])))
    model = getattr(transformers, kind)(classifier.config)
    data = write_table(tmp_path / "d.csv", [(t, n % 2) for n, (t, _) in enumerate(reviews(12))])
    with pytest.raises(ToughenError, match=said):
        planned(save_model(tmp_path / "m", model, tokenizer), data)
    with pytest.raises(ToughenError, match=said):
        evaluate(model, ["good"], LInf(0.1), tokenizer=tokenizer)
    plan = read_plan("text/table", [f"data.path={data}", f"model={tmp_path}/m"], Progress())
    assert plan.classes == ["0", "1"] and plan.new_model()(["good"]).shape == (1, 2)


def test_a_timm_network_without_a_head_is_refused():
    with pytest.raises(ToughenError, match="embedder"):
        evaluate(timm.create_model("test_resnet", num_classes=0), torch.rand(2, 3, 8, 8), LInf(0.1))


def test_named_labels_find_the_models_outputs_in_python():
    model, names = nn.Identity(), ["great white shark", "POSITIVE", "a"]
    model.class_names = names
    assert clean(model, (X, ["Great_White_Shark", "pos", "a"])) == 1
    features = {"x": datasets.List(datasets.Value("float32"))}
    features["label"] = datasets.ClassLabel(names=names[::-1])
    rows = datasets.Dataset.from_dict({"x": X, "label": [2, 1, 0]}, datasets.Features(features))
    with pytest.warns(UserWarning, match="renumbered"):
        assert clean(model, rows.with_format("torch")) == 1
    targets = pandas.DataFrame(X, columns=names)[names[::-1]]
    assert clean(model, (X, targets), task=Regression(0.1)) == 1


def test_a_trainer_gives_labels_the_models_numbers(tmp_path):
    model, tokenizer = untrained(id2label={0: "POSITIVE", 1: "NEGATIVE"})
    rows = datasets.Dataset.from_dict({**tokenizer(["bad", "good"]), "label": ["neg", "pos"]})
    arguments = transformers.TrainingArguments(tmp_path, use_cpu=True, report_to=[])
    keys = {"train_dataset": rows.class_encode_column("label"), "processing_class": tokenizer}
    with pytest.warns(UserWarning, match="renumbered"):
        trainer = RobustTrainer(model, arguments, method=PGDAT(LInf(0.1)), **keys)
    assert trainer.predict(keys["train_dataset"]).label_ids.tolist() == [1, 0]


def test_typos_lead_where_the_texts_are_not_english(tmp_path, planned, monkeypatch):
    monkeypatch.setenv("WNSEARCHDIR", str(write_wordnet(tmp_path / "wordnet")))
    folder = save_model(tmp_path / "m", *untrained())
    rows = [("Das Essen war wirklich nicht gut, und ich komme nie wieder.", 0)] * 12
    german = write_table(tmp_path / "de.csv", rows)
    plan, _ = planned(folder, german)
    assert plan.recipe.values["threat"]["name"] == "typos" and "English" in json.dumps(plan.notes)
    assert (
        planned(folder, german, "threat=synonyms")[0].recipe.threat().describe()["name"] != "typos"
    )
    english = planned(folder, write_table(tmp_path / "en.csv", reviews(12)))[0]
    assert english.recipe.values["threat"]["name"] == "synonyms"
