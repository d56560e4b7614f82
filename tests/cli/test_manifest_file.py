"""The manifest as a file: the CSV file that a user edits, and the one that a run stores."""

import csv
import json
import shutil

import drawn
import pyarrow
import pytest
import yaml
from drawn import numbers_in, plan_of, recipe_of, save_table, writers_for
from layouts import image
from pyarrow import parquet

from helpers import recordings, table
from toughen.core import ToughenError
from toughen.core.runs.manifests import write_csv

QUICK = ["method=standard", "train.epochs=1", "train.augment=[]", "eval.eps=[]", "eval.suite=pgd"]


def written(folder, adapter, name, *traits, samples=None):
    """The data's path, and its samples."""
    traits = {"words", *traits} if "cifar" not in traits else set(traits)
    samples = samples or drawn.draw(0, traits)[1]
    own = (w for w in writers_for(traits, 0) if w.adapter == adapter and w.name.startswith(name))
    return next(own)(samples, folder / "data"), samples


def listed(plan, file):
    write_csv(plan.manifest, plan.recipe, file)
    return file


def rows_in(file):
    return table(file.read_text("utf-8-sig"))


def save(rows, file, encoding="utf-8", **dialect):
    with file.open("w", encoding=encoding, newline="") as stream:
        writer = csv.DictWriter(stream, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return file


def assert_same_again(adapter, path, folder, *keys):
    """Also after a second round, and from another folder than the data's."""
    plan = first = plan_of(adapter, path, *keys)
    (folder / "lists").mkdir()
    for file in (folder / "one.csv", folder / "lists" / "two.csv"):
        plan = plan_of(adapter, listed(plan, file))
        assert plan.data["sha256"] == first.data["sha256"]
        assert (plan.classes, plan.train.task.name) == (first.classes, first.train.task.name)


@pytest.mark.parametrize(
    ("adapter", "name", "traits"),
    [
        ("image", "class_folders", "classes"),
        ("image", "table_of_files", "sets group"),
        ("image", "named_arrays", "numbers test"),
        ("image", "saved_by_datasets", "classes test"),
        ("image", "cifar", "classes cifar test"),
        ("audio", "table_of_files", "numbers fold"),
        ("video", "ucf101", "classes test"),
        ("text", "one_table", "sets"),
        ("text", "class_folders", "classes test validation"),
        ("timeseries", "x_and_y", "numbers group"),
        ("timeseries", "class_folders", "classes"),
    ],
)
def test_the_file_gives_the_same_samples(adapter, name, traits, tmp_path):
    assert_same_again(adapter, written(tmp_path, adapter, name, *traits.split())[0], tmp_path)


@pytest.mark.parametrize(
    ("machines", "keys"),
    [
        (6, "data.stride=4"),
        (1, "data.stride=3"),
        (3, "data.label=heat data.ignore=[label] task=regression"),
        (3, "data.horizon=3 data.ignore=[label]"),
        (1, "data.horizon=2 data.label=heat data.channels=[heat,flow]"),
    ],
)
def test_the_file_gives_the_same_windows(machines, keys, tmp_path):
    frame = recordings(machines, 360 // machines)
    save_table(frame.drop(columns=["machine"] if machines == 1 else []), tmp_path / "log.csv")
    assert_same_again("timeseries", tmp_path / "log.csv", tmp_path, "data.window=8", *keys.split())


def sides_in(adapter, plan):
    """By its number, each sample's side and class."""
    return {
        number: (side, plan.classes[y])
        for side, part in {"train": plan.train, "test": plan.test}.items()
        for number, y in zip(numbers_in(adapter, part), part.labels.tolist(), strict=True)
    }


@pytest.mark.parametrize("adapter", ["image", "text", "timeseries"])
def test_edits_take_effect(adapter, tmp_path):
    path, _ = written(
        tmp_path, adapter, "class_folders" if adapter == "image" else "one", "classes"
    )
    plan = plan_of(adapter, path)
    file, expected = listed(plan, tmp_path / "m.csv"), sides_in(adapter, plan)
    rows = sorted(rows_in(file), key=lambda row: (int(row.get("first", 0)), row["source"][-7:]))
    a, b, c, d = [n for n, (side, _) in expected.items() if side == "train"][::3][:4]
    rows[a]["target"], rows[b]["split"], rows[c]["split"] = "new class", "Test", "unused"
    expected |= {a: ("train", "new class"), b: ("test", expected[b][1])}
    del rows[d], expected[c], expected[d]
    assert sides_in(adapter, plan_of(adapter, save(rows, file))) == expected

    for at, row in enumerate(rows):
        row["split"], row["group"] = "", f"ward {at // 3}"
    plan = plan_of(adapter, save(rows, file))
    kept = [n for n in range(len(rows) + 1) if n != d]
    train, test = (
        {kept.index(n) // 3 for n in numbers_in(adapter, s)} for s in (plan.train, plan.test)
    )
    assert test and not train & test


@pytest.mark.parametrize(
    "dialect",
    [
        {"delimiter": ";", "encoding": "utf-8-sig"},
        {"quoting": csv.QUOTE_ALL},
    ],
)
@pytest.mark.parametrize("kind", ["classes", "numbers", "sets"])
def test_a_spreadsheet_may_save_it_in_its_own_way(dialect, kind, tmp_path):
    names = {
        "classes": ["café", "b;c"],
        "numbers": [(-1.5,), (1.234,)],
        "sets": [("é",), ("é", "b")],
    }
    samples = [drawn.Sample(n, names[kind][n % 2], "", "", "") for n in range(12)]
    path, _ = written(tmp_path, "image", "table_of_files", kind, samples=samples)
    task = {"classes": "classification", "numbers": "regression", "sets": "multi-label"}[kind]
    plan = plan_of("image", path, f"task={task}")
    rows = rows_in(file := listed(plan, tmp_path / "m.csv"))
    for row in rows if kind == "numbers" and dialect.get("delimiter") == ";" else ():
        row["target(label)"] = row["target(label)"].replace(".", ",")
    assert plan_of("image", save(rows, file, **dialect)).data["sha256"] == plan.data["sha256"]
    with pytest.raises(ToughenError, match="save it as CSV UTF-8"):
        plan_of("image", save(rows, file, "utf-16"))


def test_labels_keep_the_order_of_their_columns(tmp_path):
    samples = drawn.draw(0)[1]
    files = [drawn.own_file("image", sample, tmp_path / "data") for sample in samples]
    flags = {name: [s.number >> at & 1 for s in samples] for at, name in enumerate("zam")}
    save_table({"path": files, **flags}, tmp_path / "data" / "labels.csv")
    assert_same_again("image", tmp_path / "data", tmp_path, "data.label=[z,a,m]")


def test_cells_that_start_like_formulas_are_inert_and_come_back(tmp_path):
    names = ["=sum", "+ve", "-ve", "@home", "'=quoted", "-1"]
    samples = [drawn.Sample(n, names[n % 6], "", "", f"-p{n // 6}") for n in range(24)]
    path, _ = written(tmp_path, "image", "class_folders", "classes", "group", samples=samples)
    plan = plan_of("image", path)
    rows = rows_in(file := listed(plan, tmp_path / "m.csv"))
    assert {c for row in rows for c in row.values() if c.startswith(tuple("=+-@"))} == {"-1"}
    again = plan_of("image", file)
    assert (again.data["sha256"], again.classes) == (plan.data["sha256"], sorted(names))
    assert {row.group for row in again.manifest.rows} == {sample.group for sample in samples}


@pytest.mark.parametrize(("adapter", "name"), [("audio", "class_folders"), ("text", "one_table")])
def test_it_may_move_with_the_data_or_lie_among_it(adapter, name, tmp_path):
    path, _ = written(tmp_path / "here", adapter, name, "classes")
    plan = plan_of(adapter, folder := tmp_path / "here" / "data")
    listed(plan, folder.parent / "m.csv"), listed(plan, folder / "m.csv")
    moved = (tmp_path / "here").rename(tmp_path / "there")
    for path in (moved / "m.csv", moved / "data" / "m.csv", moved / "data"):
        assert plan_of(adapter, path).data["sha256"] == plan.data["sha256"]
    with pytest.raises(ToughenError, match=r"m\.csv.*lay at data.*Move"):
        plan_of(adapter, shutil.copy(moved / "m.csv", tmp_path))


@pytest.mark.parametrize(
    ("column", "cell", "complaint"),
    [
        ("split", "tset", "line 4: the split is 'tset'"),
        ("source", "", "line 4 needs the source"),
        ("first", "two", "line 4 needs the source and the row"),
        ("first", "", "line 4 needs the source and the row"),
        ("first", "999", "all.csv, row 999"),
        ("source", "other.csv", "other.csv, row"),
        ("target", "", "has no label"),
        ("keys", "{", "differ in their keys"),
        ("target", None, "column target"),
    ],
)
def test_a_bad_edit_is_named(column, cell, complaint, tmp_path):
    plan = plan_of("timeseries", written(tmp_path, "timeseries", "one_table", "classes")[0])
    rows = rows_in(file := listed(plan, tmp_path / "m.csv"))
    rows[2][column] = cell
    if cell is None:
        rows = [{name: row[name] for name in row if name != column} for row in rows]
    with pytest.raises(ToughenError, match=complaint):
        plan_of("timeseries", save(rows, file))


def test_several_doubts_come_in_one_message(tmp_path):
    frame = recordings(1, 200).drop(columns="machine").assign(counter=range(200))
    frame["time"] = [f"0{1 + n // 100}/03/2024 {n % 100 // 5}:{n % 5 * 12:02}" for n in range(200)]
    save_table(frame.rename(columns={"label": "state"}), tmp_path / "log.csv")
    with pytest.raises(ToughenError, match="several ways") as raised:
        plan_of("timeseries", tmp_path / "log.csv", "data.window=8")
    assert all(key in str(raised.value) for key in ("data.time", "data.label")), raised.value


@pytest.fixture(scope="module")
def trained(toughen, tmp_path_factory):
    """A run on images under a table with patients, and the manifest that `check` wrote."""
    folder = tmp_path_factory.mktemp("trained")
    path, _ = written(folder, "image", "table_of_files", "classes", "group")
    keys = [*recipe_of("image", path), *QUICK, f"data.cache={folder / 'cache'}"]
    toughen("check", *keys, "--manifest", folder / "m.csv")
    toughen("run", *keys, "--out", folder / "run")
    return folder


@pytest.fixture
def own(trained, tmp_path):
    """The test's copy of all that."""
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    for file in (tmp_path / "run" / "recipe.yaml", tmp_path / "run" / "run.json"):
        file.write_text(file.read_text("utf-8").replace(trained.name, tmp_path.name), "utf-8")
    return tmp_path


def attacked(run):
    return [(row["file"], row["label"]) for row in table((run / "samples.csv").read_text("utf-8"))]


def stored(run, name):
    return (json.loads if name.endswith("json") else yaml.safe_load)(
        (run / name).read_text("utf-8")
    )


def test_the_stored_recipe_has_the_guesses_and_gives_the_same_run(toughen, trained, tmp_path):
    recipe = stored(first := trained / "run", "recipe.yaml")
    guesses = {"layout": "file-table", "label": "label", "group": "patient_id", "separator": ","}
    assert guesses.items() <= recipe["data"].items() and guesses.keys() <= set(recipe["guessed"])
    toughen("run", first / "recipe.yaml", "--out", second := tmp_path / "run")
    assert stored(second, "recipe.yaml") == recipe
    assert len({stored(run, "results.json")["data"]["sha256"] for run in (first, second)}) == 1


def test_a_run_is_evaluated_and_audited_on_an_edited_file(toughen, own):
    rows = rows_in(own / "m.csv")
    tested = [(row["source"], row["target"]) for row in rows if row["split"] == "test"]
    assert attacked(own / "run") == tested
    save([row for row in rows if row["source"] != tested[0][0]], own / "m.csv")
    toughen("eval", own / "run", f"data.path={own / 'm.csv'}", "--out", own / "again")
    assert stored(own / "again", "results.json")["evaluations"][-1]["clean"]["n"] == len(tested) - 1

    classes = len({row["target"] for row in rows})
    network = f"nn.Sequential(nn.Flatten(), nn.Linear(192, {classes}))"
    (own / "net.py").write_text(f"from torch import nn\ndef net():\n    return {network}\n")
    keys = [*QUICK[3:], "data.split=test", "--out", own / "audit"]
    toughen("audit", f"{own / 'net.py'}:net", own / "m.csv", *keys)
    assert attacked(own / "audit") == tested[1:]


def test_a_run_keeps_its_test_samples_when_the_data_grows(toughen, own):
    rows = rows_in(listing := own / "data" / "metadata.csv")
    for number in range(20, 30):
        path = drawn.own_file("image", drawn.Sample(number, *[""] * 4), own / "data", "files")
        rows.insert(0, rows[-1] | {"path": path, "patient_id": f"new{number}"})
    save(rows, listing)
    toughen("eval", own / "run", "threat.eps=0.01")
    first, second = stored(own / "run", "results.json")["evaluations"]
    assert first["test_sha256"] == second["test_sha256"]

    (own / "data" / attacked(own / "run")[0][0]).write_bytes(drawn.content("image", 31))
    assert "data has changed" in toughen("eval", own / "run", code=2).output


@pytest.mark.parametrize("damage", ["cut short", "emptied", "another table"])
def test_a_damaged_stored_manifest_is_named(toughen, own, damage):
    file = own / "run" / "manifest.parquet"
    file.write_bytes(file.read_bytes()[: 0 if damage == "emptied" else 400])
    if damage == "another table":
        save_table({"source": ["a.png"]}, file)
    said = " ".join(toughen("eval", own / "run", code=2).output.split())
    assert "manifest.parquet is damaged" in said


@pytest.mark.parametrize("column", ["first", "keys"])
def test_a_deleted_column_is_named(column, tmp_path):
    file = listed(
        plan_of("text", written(tmp_path, "text", "one_table", "classes")[0]), tmp_path / "m.csv"
    )
    save([{k: v for k, v in row.items() if k != column} for row in rows_in(file)], file)
    with pytest.raises(ToughenError, match=f"without its column {column}"):
        plan_of("text", file)


def test_a_row_on_both_sides_is_refused(tmp_path):
    file = listed(
        plan_of("text", written(tmp_path, "text", "one_table", "classes")[0]), tmp_path / "m.csv"
    )
    rows = rows_in(file)
    save([*rows, *({**row, "split": "train"} for row in rows if row["split"] == "test")], file)
    with pytest.raises(ToughenError, match="in the test split too"):
        plan_of("text", file)


def test_a_table_of_paths_keeps_its_order_of_classes(tmp_path):
    files, names = [f"{n}.png" for n in range(20)], ["zebra", "ant"]
    for file in files:
        image(tmp_path / "data" / file)
    features = {"label": {"_type": "ClassLabel", "names": names}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path = tmp_path / "data" / "labels.parquet"
    parquet.write_table(
        pyarrow.table({"file": files, "label": [0, 1] * 10}, metadata=metadata), path
    )
    assert plan_of("image", listed(plan_of("image", path), tmp_path / "m.csv")).classes == names
