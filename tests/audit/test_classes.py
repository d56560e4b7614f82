import json
from pathlib import Path

import pytest
import torch

from toughen.adapters.shared.class_files import read_classes
from toughen.core import ToughenError
from toughen.core.data.matching import match_classes
from toughen.core.runs.merging import grouped, merged

PETS = ["Tabby cat, tabby", "sea_lion", "crane", "crane", "pug", "collie"]


def numbers(labels, names=None, outputs=None, given=None):
    outputs = outputs or len(names)
    given = read_classes(given, outputs) if isinstance(given, Path) else given
    found = match_classes(labels, names, outputs, given)[0]
    return [found[label] for label in labels]


@pytest.mark.parametrize(
    ("labels", "names", "outputs", "given", "expected"),
    [
        (["Sea Lion", "tabby", "tabby_cat"], PETS, 6, None, [[1], [0], [0]]),
        (["3", "7"], None, 10, None, [[3], [7]]),
        (["-1", "1"], None, 2, None, [[0], [1]]),
        (["1", "2"], ["2", "1"], 2, None, [[1], [0]]),
        (["neg", "pos"], ["POSITIVE", "NEGATIVE"], 2, None, [[1], [0]]),
        (["a", "b"], ["0", "1"], 2, None, [[0], [1]]),
        (["b"], None, 3, ("a", "c", "b"), [[2]]),
        (["bird", "pug"], PETS, 6, {"bird": 3}, [[3], [4]]),
        (["dog"], PETS, 6, {"dog": ["pug", 5]}, [[4, 5]]),
        (["dog"], None, 9, {"dog": "2..4"}, [[2, 3, 4]]),
    ],
)
def test_labels_find_their_outputs(labels, names, outputs, given, expected):
    assert numbers(labels, names, outputs, given) == expected


@pytest.mark.parametrize(
    ("labels", "names", "outputs", "given", "said"),
    [
        (["crane"], PETS, 6, None, r"2 \(crane\); 3 \(crane\)"),
        (["col"], PETS, 6, None, "none of its 6 outputs is col"),
        (["car", "cat"], ["carrot", "cattle", "dog"], 3, None, "outputs is car, cat"),
        (["a", "b"], None, 10, None, "10 outputs without names.*eval.classes"),
        (["a", "b"], ["cat", "dog"], 2, None, "tells cat, dog apart"),
        (["a"], None, 2, ("a",), "names 1 outputs, but the model has 2"),
        (["a"], None, 2, {"a": 2}, "is no output"),
        (["a"], None, 2, {"z": 0}, "maps z, but the data's labels are a"),
    ],
)
def test_what_cannot_be_matched_is_refused(labels, names, outputs, given, said):
    with pytest.raises(ToughenError, match=said):
        numbers(labels, names, outputs, given)


def test_sorted_order_is_told():
    assert "in sorted order" in match_classes(["a", "b"], None, 2, None)[2][0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("names.txt", "n01440764 dog, hound\ncat\n"),
        ("names.json", json.dumps({"0": ["n01440764", "dog"], "1": "cat"})),
        ("mapping.json", json.dumps({"cat": 1, "dog": 0})),
        ("mapping.yaml", "cat: 1\ndog: 0"),
    ],
)
def test_a_file_gives_names_or_a_mapping(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert numbers(["cat", "dog"], None, 2, tmp_path / name) == [[1], [0]]


@pytest.mark.slow
def test_imagenets_classes_go_by_id_and_by_any_synonym():
    from torchvision.models import ResNet18_Weights

    labels = ["n02102040", "Tinca_tinca", "great white shark", "missile", "maillot, tank suit"]
    for names in (None, ResNet18_Weights.DEFAULT.meta["categories"]):
        assert numbers(labels, names, 1000) == [[217], [0], [2], [657], [639]]
        with pytest.raises(ToughenError, match=r"134 .* 517 "):
            numbers(["crane"], names, 1000)


def test_merged_classes_keep_the_models_answer_and_its_other_outputs():
    found, classes, groups = grouped({"dog": [3, 1], "c": [2]}, list("abcde"))
    assert (found, classes) == ({"dog": 1, "c": 2}, ["a", "dog", "c", "e"])
    assert merged(torch.nn.Identity(), groups)(torch.eye(5)).argmax(1).tolist() == [0, 1, 2, 1, 3]
    with pytest.raises(ToughenError, match="share the output b"):
        grouped({"dog": [3, 1], "pug": [1]}, list("abcde"))
