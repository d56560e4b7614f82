import csv
import json
from collections import Counter

import datasets
import pytest
import torch

from corpora import reviews, save_model, untrained, write_reviews, write_table
from toughen.adapters.text import Text
from toughen.core import ToughenError

AWKWARD = [
    ('he said "no and left', "neg"),
    ('"quoted at the start, never closed', "pos"),
    ("null", "neg"),
    ("NA", "pos"),
    ("one; two, three", "neg"),
    ("2024-01-05", "pos"),
    ("007", "neg"),
    ("=SUM(A1) <script> café 好", "pos"),
]


def rows_of(samples, classes):
    texts = samples.lexicon.samples
    return [(*pair, classes[y]) for pair, y in zip(texts, samples.labels.tolist(), strict=True)]


def read(path, **keys):
    splits = Text(path, **keys).read()
    return rows_of(splits.train, splits.classes)


def lines(rows, mark="\t"):
    return "".join(mark.join(row) + "\n" for row in rows)


@pytest.mark.parametrize("mark", [",", ";", "\t"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
def test_every_row_of_a_written_table_is_read_as_typed(tmp_path, mark, quoting, suffix):
    rows = [*AWKWARD, ("two\nlines", "neg")]
    assert read(write_table(tmp_path / f"a{suffix}", rows, delimiter=mark, quoting=quoting)) == rows


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: text.replace("\n", "\t\t\n") + "\t\t\t\n",
        lambda text: "Reviews of May\n" + text,
        lambda text: text.replace("sentence\tlabel", " Sentence \tLABEL"),
        lambda text: text.replace("sentence\tlabel\n", ""),
        str.rstrip,
    ],
)
def test_a_quote_in_a_tsv_is_only_a_quote(tmp_path, change):
    text = change(lines([("sentence", "label"), *AWKWARD]))
    (tmp_path / "a.tsv").write_bytes(text.encode())
    assert read(tmp_path / "a.tsv") == AWKWARD


def test_two_stray_quotes_do_not_swallow_the_rows_between_them(tmp_path):
    rows = [('"a start', "neg"), ("between", "pos"), ('an end"', "neg"), ("more", "pos")]
    (tmp_path / "a.tsv").write_text(lines([("text", "label"), *rows]))
    assert read(tmp_path / "a.tsv") == rows


def test_every_format_gives_the_same_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    records = [{"label": label, "text": text} for text, label in AWKWARD]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)) + "\n\n")
    (tmp_path / "a.json").write_text(json.dumps(records, indent=1))
    dataset = datasets.Dataset.from_list(records)
    dataset.to_parquet(tmp_path / "hub" / "train.parquet")
    dataset.save_to_disk(tmp_path / "saved")
    for name in ("a.jsonl", "a.json", "hub/train.parquet", "hub", "saved"):
        assert read(tmp_path / name) == AWKWARD, name
    assert read(None, name=str(tmp_path / "hub")) == AWKWARD


def test_class_labels_keep_their_names_and_order(tmp_path):
    dataset = datasets.Dataset.from_dict({"text": ["a", "b", "c"], "label": [0, 1, 0]})
    dataset = dataset.cast_column("label", datasets.ClassLabel(names=["yes", "no"]))
    dataset.to_parquet(tmp_path / "a.parquet")
    splits = Text(tmp_path / "a.parquet").read()
    assert (splits.classes, splits.train.labels.tolist()) == (["yes", "no"], [0, 1, 0])


def test_columns_are_found_or_given(tmp_path):
    rows = [(str(n), text, "x", label) for n, (text, label) in enumerate(reviews(6))]
    path = write_table(tmp_path / "a.csv", rows, ("id", "Words said", "author", "mood"))
    with pytest.raises(ToughenError, match=r"data\.label"):
        read(path)
    assert read(path, text="words said", label="Mood") == reviews(6)
    assert read(path, text="2", label="mood") == reviews(6)
    with pytest.raises(ToughenError, match="no column feeling"):
        read(path, text="2", label="feeling")


def test_pairs_are_told_apart_by_their_token_types(tmp_path):
    rows = [("the film", "was good", "yes"), ("the plot was", "bad", "no")]
    path = write_table(tmp_path / "a.csv", rows, ("premise", "hypothesis", "label"))
    assert read(path) == rows
    model, tokenizer = untrained()
    splits = Text(path).read_for(str(save_model(tmp_path / "bert", model, tokenizer)), None)
    batch = splits.train.batch(torch.arange(2))
    theirs = tokenizer([row[0] for row in rows], [row[1] for row in rows])
    assert batch.x.tolist() == theirs["input_ids"]
    assert batch.extras["token_type_ids"].tolist() == theirs["token_type_ids"]
    assert batch.fixed[0].tolist() == [True, False, False, True, False, False, True]


@pytest.mark.parametrize("hidden", ["no column", "-1"])
def test_glue_s_test_split_is_refused_for_its_dev_split(tmp_path, hidden):
    for part, seed in (("train", 0), ("dev", 1)):
        rows = [(text, str(int(label == "pos"))) for text, label in reviews(6, seed)]
        (tmp_path / f"{part}.tsv").write_text(lines([("sentence", "label"), *rows]))
    texts = [text for text, _ in reviews(4, 2)]
    (tmp_path / "test.tsv").write_text(
        lines([("sentence", "label"), *((text, "-1") for text in texts)])
        if hidden == "-1"
        else lines([("index", "sentence"), *((str(n), text) for n, text in enumerate(texts))])
    )
    with pytest.raises(ToughenError, match=r"has no labels; set data\.split=validation"):
        Text(tmp_path, split="test").read()
    with pytest.raises(ToughenError, match="has no labels"):
        Text(tmp_path / "test.tsv").read()
    splits = Text(tmp_path).read()
    assert rows_of(splits.test, splits.classes) == rows
    assert "The validation split serves as the test split." in splits.notes


def test_the_layout_of_imdb(tmp_path):
    for part, seed in (("train", 0), ("test", 1)):
        for number, (text, label) in enumerate([*reviews(4, seed), ("no label", "unsup")]):
            (tmp_path / part / label).mkdir(parents=True, exist_ok=True)
            (tmp_path / part / label / f"{number}_7.txt").write_text(text)
        (tmp_path / part / "urls_pos.txt").write_text("an address")
        (tmp_path / part / "pos" / "._0_7.txt").write_bytes(b"\xff")
    (tmp_path / "imdbEr.txt").write_text("0.5")
    splits = Text(tmp_path).read()
    assert sorted(rows_of(splits.train, splits.classes)) == sorted(reviews(4))
    assert sorted(rows_of(splits.test, splits.classes)) == sorted(reviews(4, 1))


def test_long_texts_are_cut_to_what_the_model_takes_and_counted(tmp_path):
    path = write_table(tmp_path / "a.csv", [*reviews(5), ("good " * 100, "pos")])
    for family, most in (("bert", 32), ("roberta", 30)):
        folder = save_model(tmp_path / family, *untrained(family))
        splits = Text(path).read_for(str(folder), None)
        assert splits.train.lengths.max() == most
        assert f"1 of the 6 texts were cut to {most} tokens." in splits.notes


def test_labels_are_matched_to_the_model_s_own(tmp_path):
    names = {0: "POSITIVE", 1: "NEGATIVE"}
    folder = save_model(tmp_path / "bert", *untrained(id2label=names))
    splits = Text(write_table(tmp_path / "a.csv", reviews(4))).read_for(str(folder), None)
    assert (splits.classes, splits.train.labels.tolist()) == (["pos", "neg"], [1, 0, 1, 0])


def test_reading_leaves_the_data_folder_alone_and_sees_a_change(tmp_path):
    folder = write_reviews(tmp_path / "data", 8)
    assert read(folder) == reviews(8)
    assert sorted(file.name for file in folder.iterdir()) == ["test.csv", "train.csv"]
    write_table(folder / "train.csv", reviews(8, 5))
    assert read(folder) == reviews(8, 5)


def test_the_word_list_comes_from_the_training_split_alone(tmp_path):
    folder = write_reviews(tmp_path)
    write_table(folder / "test.csv", [("unheard unheard unheard", "pos")] * 2)
    assert "unheard" not in Text(folder).read().facts["tokenizer"]["definition"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"text,label\ngood, very,pos\nbad,neg\n", "line 2 has 3 cells"),
        ("a.csv", b"text,label\ngood,pos\n,neg\n", "line 3 has no text"),
        ("a.csv", b"text,label\ngood,pos\nbad,\n", "line 3 has no label"),
        ("a.csv", b"text,label\ncaf\xe9,pos\nbad,neg\n", "data.encoding"),
        ("a.csv", b"text,label\n", "no rows"),
        ("a.jsonl", b'{"text": "a", "label": 1}\n{"text": \n', "line 2 isn't JSON"),
        ("a.parquet", b"PAR1", "isn't a whole Parquet file"),
        ("a.xlsx", b"PK", "isn't a whole spreadsheet"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ToughenError, match=message):
        read(tmp_path / name)


@pytest.mark.slow
def test_the_real_sets_have_their_known_sizes(real_data):
    for path, split, sizes in (
        ("sst2/sentences", None, (6920, 1821)),
        ("sst2/sentences", "dev", (6920, 872)),
    ):
        splits = Text(real_data / path, split=split, max_length=16).read()
        assert (len(splits.train), len(splits.test)) == sizes
    # Tokenising these long reviews would take ten seconds.
    rows = Text(real_data / "imdb/aclImdb").rows()
    assert Counter(row.split for row in rows) == {"train": 5000, "test": 2000}


def new_texts(trained, path, **keys):
    adapter = Text(trained, **keys)
    splits = adapter.read()
    found = adapter.read_new(path, splits.classes, json.loads(json.dumps(splits.facts)))
    return [text for (text,) in found.samples.lexicon.samples], found.notes


@pytest.mark.parametrize("header", [["text"], None])
@pytest.mark.parametrize("text", ["good, not great", "two\nlines"])
def test_a_table_of_one_column_keeps_its_commas_and_lines(tmp_path, header, text):
    texts = [text, "dull", "a fine film"]
    new = write_table(tmp_path / "new.csv", [[text] for text in texts], header)
    found, notes = new_texts(write_table(tmp_path / "a.csv", reviews()), new)
    assert found == texts
    assert any("read as a sample" in note for note in notes) == (header is None)


def test_texts_are_not_cut_at_a_comma_to_make_a_column_of_labels(tmp_path):
    (tmp_path / "new.csv").write_text("long, but worth it\nshort, and dull\nfine, I think\n")
    with pytest.raises(ToughenError, match="neither classes nor numbers"):
        new_texts(write_table(tmp_path / "a.csv", reviews()), tmp_path / "new.csv")


@pytest.mark.parametrize("keys", [{}, {"text": "1", "label": "2"}, {"label": "Stars"}])
def test_later_tables_follow_the_names_of_the_training_table(tmp_path, keys):
    rows = [(text, str(int(label == "pos"))) for text, label in reviews()]
    write_table(tmp_path / "data" / "train.csv", rows, ["Feedback", "Stars"])
    write_table(tmp_path / "data" / "dev.csv", [r[::-1] for r in rows[:6]], ["Stars", "Feedback"])
    hidden = [(text, "shop") for text, _ in rows[:4]]
    test = write_table(tmp_path / "data" / "test.csv", hidden, ["Feedback", "Source"])
    splits = Text(tmp_path / "data", **keys).read()
    assert rows_of(splits.test, splits.classes) == rows[:6]
    texts = [text for text, _ in hidden]
    bare = write_table(tmp_path / "bare.csv", [[text] for text in texts], ["Feedback"])
    for path in (test, bare):
        assert new_texts(tmp_path / "data", path, **keys)[0] == texts


def test_a_column_number_is_dropped_for_a_table_of_another_shape(tmp_path):
    rows = [("7", label, text) for text, label in reviews()]
    trained = write_table(tmp_path / "a.tsv", rows, None, delimiter="\t")
    new = write_table(tmp_path / "new.csv", [["good"], ["bad"]], ["text"])
    assert new_texts(trained, new, text="3", label="2")[0] == ["good", "bad"]


def test_prose_and_tables_that_are_left_out_are_named(tmp_path):
    rows = [("a title of words", *row) for row in reviews()]
    write_table(tmp_path / "train.csv", rows, ["title", "text", "label"])
    write_table(tmp_path / "more.csv", reviews())
    notes = " ".join(Text(tmp_path).read().notes)
    assert "column title wasn't read" in notes and "more.csv" in notes


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "value", [{"text": {"0": "good"}, "label": {"0": 1}}, {"data": [{"text": "a", "label": 1}]}]
)
def test_json_of_another_shape_says_how_to_save_it(tmp_path, value, indent):
    (tmp_path / "a.json").write_text(json.dumps(value, indent=indent))
    with pytest.raises(ToughenError, match="orient='records'"):
        read(tmp_path / "a.json")


def test_a_damaged_saved_data_set_is_named(tmp_path):
    (tmp_path / "dataset_dict.json").write_text("{")
    with pytest.raises(ToughenError, match="save_to_disk"):
        read(tmp_path)


def test_a_missing_tokenizer_names_its_key(tmp_path):
    with pytest.raises(ToughenError, match=r"Set data\.tokenizer"):
        read(write_table(tmp_path / "a.csv", reviews()), tokenizer=str(tmp_path))
