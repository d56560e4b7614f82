"""New data is checked against the patients that a run was trained on."""

import numpy as np
import pandas
import pytest

from toughen.core import Progress
from toughen.core.runs import leakage
from toughen.core.runs.folder import RunFolder, write_json
from toughen.core.runs.workflow import read_plan

SEVERAL, ROWS = [n // 3 for n in range(30)], list(range(30))


def write_series(file, patients, seed):
    table = pandas.DataFrame(np.random.default_rng(seed).normal(size=(30, 4))).add_prefix("t")
    table.assign(label=["a", "b"] * 15, patient_id=patients).to_csv(file, index=False)
    return file


@pytest.mark.parametrize(
    ("trained", "new", "keys", "doubts"),
    [
        (SEVERAL, SEVERAL, [], [True]),
        (SEVERAL, ROWS, [], [True]),
        (ROWS, SEVERAL, [], [True]),
        (SEVERAL, SEVERAL, ["data.group=patient_id", "data.same_groups=true"], [False]),
        (SEVERAL, [n + 10 for n in SEVERAL], [], []),
        (ROWS, ROWS, [], []),
    ],
)
def test_samples_of_training_patients_are_a_doubt(
    trained, new, keys, doubts, tmp_path, planned, net
):
    first = write_series(tmp_path / "a.csv", trained, 0)
    plan = read_plan("timeseries/folder", [f"data.path={first}", "model=linear"], Progress())
    folder = RunFolder(tmp_path / "run")
    folder.path.mkdir()
    identity = {"command": "run", "data": plan.data["sha256"], "recipe": plan.recipe.values}
    write_json(
        folder.identity_file, identity | {"parts": {"test_sha256": plan.data["test_sha256"]}}
    )
    leakage.store(folder, plan.recipe, [plan.train])
    later = planned(net, write_series(tmp_path / "b.csv", new, 1), *keys)[0]
    assert [warning.doubt for warning in leakage.shared_groups(folder, later)] == doubts
