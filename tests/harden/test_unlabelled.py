"""Further inputs, labelled by the model itself or by a teacher."""

from pathlib import Path

import pytest
import torch
from torch import nn

from brittle import QUICK, cues, results, write_cues
from toughen.core import LInf, Loss, Method, Regression, ToughenError, fit, logits
from toughen.core.runs import workflow
from toughen.core.runtime.files import read_tensors

RUN = "run", "timeseries/folder", "data.path=data", "model=linear", "train.augment=[]", *QUICK


class Watching(Method):
    """Notes each sample that it is given, with its target."""

    any_task = True

    def __init__(self):
        super().__init__(LInf(0.1))
        self.met = {}

    def loss(self, model, batch):
        self.met.update(zip(batch.x[:, 0, 0].tolist(), batch.y.tolist(), strict=True))
        return Loss(batch.task.loss(logits(model, batch), batch.y).mean(), {})


def labels_given(model, data, more, **keys):
    fit(model, data, method=(method := Watching()), unlabelled=more, **{"epochs": 1} | keys)
    return torch.tensor([method.met[key] for key in more[:, 0, 0].tolist()])


def test_a_trained_model_labels_them_itself(model):
    more = cues(50, 3)[0]
    expected = model(more).argmax(1)
    assert labels_given(model, cues(40, 0), more).equal(expected)


def test_an_untrained_one_first_learns_the_labelled_samples():
    model, (more, y) = nn.Sequential(nn.Flatten(), nn.Linear(8, 2)), cues(50, 3)
    nn.init.zeros_(model[1].weight)
    given = labels_given(model, cues(80, 0), more, epochs=10, lr=0.05, batch_size=16)
    assert (given == y).float().mean() > 0.9


def test_a_teacher_gives_numbers_too():
    (x, _), more = cues(40, 0), cues(20, 3)[0]
    student, teacher = (nn.Sequential(nn.Flatten(), nn.Linear(8, 1)) for _ in range(2))
    given = labels_given(student, (x, x.sum((1, 2))), more, teacher=teacher, task=Regression())
    torch.testing.assert_close(given.flatten(), teacher(more).flatten())
    with pytest.raises(ToughenError, match="unlabelled="):
        fit(student, cues(4, 0), threat=LInf(0.1), teacher=teacher)


@pytest.fixture
def plans(monkeypatch):
    found, train = [], workflow.train
    monkeypatch.setattr(workflow, "train", lambda *given: found.append(given[1]) or train(*given))
    return found


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_teachers_outputs_are_matched_by_their_names(toughen, model, plans):
    model.head[2].load_state_dict({k: v.flip(0) for k, v in model.head[2].state_dict().items()})
    torch.onnx.export(model, (cues(1, 0)[0],), "teacher.onnx", dynamo=False)
    write_cues(Path("more.npy"), 30, 3, labels=None)
    teacher = "data.teacher={{name: teacher.onnx, class_names: [{}]}}".format
    toughen(*RUN, "data.unlabelled=more.npy", teacher("storm, calm"), "--out", "r")
    assert plans[0].more.labels.equal(cues(30, 3)[1])
    assert results(Path("r"))["data"]["unlabelled"] == 30
    said = toughen(*RUN, "data.unlabelled=more.npy", teacher("cat, dog"), code=2).stderr
    assert "data.teacher gives cat, dog, but the model gives calm, storm" in said
    Path("teacher.onnx").unlink()
    toughen("eval", "r", "eval.suite=pgd")


def test_test_samples_among_them_are_left_out(toughen, harden):
    write_cues(Path("pool/train.csv"), 30, 3)
    write_cues(Path("pool/test.csv"), 40, 1)
    assert "40 that repeat the labelled data" in harden("data.unlabelled=pool").output
    assert len(read_tensors(Path("h/seen.safetensors"))[0]["fingerprints"]) == 150
    assert "30 further samples" in toughen("check", *RUN[1:], "data.unlabelled=pool").stdout
    assert "Every sample" in toughen(*RUN, "data.unlabelled=data", code=2).stderr
    assert "give those too" in toughen(*RUN, "data.teacher=h", code=2).stderr


def test_a_stored_recipe_cannot_bring_in_a_teachers_code(toughen, model):
    write_cues(Path("more.npy"), 30, 3, labels=None)
    toughen(*RUN, "data.unlabelled=more.npy", "--out", "r")
    Path("theirs.py").write_text("open('ran', 'w')")
    recipe = Path("r/recipe.yaml")
    recipe.write_text(recipe.read_text().replace("data:\n", "data:\n  teacher: theirs.py:net\n", 1))
    assert "--trust" in toughen("run", recipe, code=2).stderr and not Path("ran").exists()
