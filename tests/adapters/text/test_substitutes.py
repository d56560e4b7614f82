"""What may take a word's place: WordNet's synonyms, a user's own, and typos."""

import hashlib
import json
import re
import shutil
from http.client import IncompleteRead
from pathlib import Path

import pandas
import pytest

from corpora import write_wordnet
from toughen.adapters.text import wordnet
from toughen.core import Synonyms, ToughenError, Typos


def found(threat, text):
    return {text[start:end]: list(options) for start, end, options in threat.sites(text)}


@pytest.fixture
def small(tmp_path):
    return Synonyms(source=write_wordnet(tmp_path / "wordnet"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("the films", {"films": ["movies"]}),
        ("They filmed it", {"filmed": ["shot"]}),
        ("she buys bigger things", {"buys": ["purchases"], "bigger": ["larger"]}),
        ("Quickly, A BAD ENDING, YES", {"Quickly": ["Rapidly"], "BAD": ["LOUSY"]}),
        ("it is bad", {"bad": ["awful", "lousy"]}),
        ("an awful one", {}),
        ("we chase them", {"chase": ["pursue"]}),
        ("in the chase", {"chase": ["hunt"]}),
        ("chase", {}),
        ("meet Ms Story, and Story Smith, at the wood", {}),
        ("film-noir, #film, film.com, film2, the film's", {}),
    ],
)
def test_synonyms_keep_the_part_of_speech_the_form_and_the_case(small, text, expected):
    assert found(small, text) == expected


def test_the_real_wordnet(real_data):
    threat = Synonyms(source=real_data / "wordnet")
    text = "The finest bread , not two , a bad one , films by John Wood ; "
    text += "children never bought bigger cars"
    options = found(threat, text)
    assert options.keys() <= {
        "finest",
        "bread",
        "bad",
        "films",
        "children",
        "bought",
        "bigger",
        "cars",
    }
    assert "movies" in options["films"] and "larger" in options["bigger"]
    assert all(option.endswith("est") for option in options.get("finest", ()))
    assert not {"big", "good"} & set(options["bad"])
    for word, antonym in {"boring": "interesting", "happy": "unhappy", "ugly": "beautiful"}.items():
        assert antonym not in found(threat, f"it is {word}")[word]
    assert found(threat, "the joke falls flat at least").keys() == {"joke"}


def test_wordnet_is_fetched_once_and_checked(tmp_path, monkeypatch):
    write_wordnet(tmp_path / "served" / "wordnet")
    archive = Path(shutil.make_archive(tmp_path / "wordnet", "zip", tmp_path / "served"))
    monkeypatch.delenv("WNSEARCHDIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(wordnet, "URL", archive.as_uri())
    with pytest.raises(ToughenError, match="hash"):
        Synonyms().sites("")
    monkeypatch.setattr(wordnet, "SHA256", hashlib.sha256(archive.read_bytes()).hexdigest())
    assert found(Synonyms(), "the story") == {"story": ["tale"]}
    archive.unlink()
    assert found(Synonyms(), "the story") == {"story": ["tale"]}
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    with pytest.raises(ToughenError, match=r"couldn't be downloaded.*wordnet\.princeton\.edu"):
        Synonyms().sites("")


@pytest.mark.parametrize("failure", [IncompleteRead(b"PK"), TimeoutError("timed out")])
def test_a_download_that_breaks_off_or_stalls_leaves_nothing(tmp_path, monkeypatch, failure):
    def urlopen(url, timeout):
        assert re.search("/[0-9a-f]{40}/", url) and timeout
        raise failure

    monkeypatch.delenv("WNSEARCHDIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("urllib.request.urlopen", urlopen)
    with pytest.raises(ToughenError, match="couldn't be downloaded"):
        wordnet.located()
    assert not list(tmp_path.rglob("*.*"))


def test_a_damaged_wordnet_is_named(tmp_path):
    folder = write_wordnet(tmp_path / "cut")
    (folder / "data.noun").write_text("")
    with pytest.raises(ToughenError, match=r"data\.noun in .* is damaged"):
        Synonyms(source=folder).sites("the story")
    with pytest.raises(ToughenError, match="isn't WordNet"):
        Synonyms(source=tmp_path).sites("")
    with pytest.raises(ToughenError, match="no file or folder"):
        Synonyms(source=tmp_path / "gone.csv").sites("")


TABLE = {"gut": ["schön", "prima", "sehr fein"], "null": ["nichts"], "Straße": ["Weg"]}
FILES = {
    "ragged.csv": "gut,schön,prima,sehr fein\nnull,nichts\nStraße,Weg\n",
    "long.tsv": "word\tsynonym\ngut\tschön\ngut\tprima\nnull\tnichts\ngut\tsehr fein\nStraße\tWeg",
    "lists.csv": '\ufeffWord;Synonyms\r\ngut;"schön; prima; sehr fein"\r\nnull;nichts\r\n'
    "Straße;Weg",
    "lists.txt": "gut\tschön, prima, sehr fein\n\nnull\tnichts\nStraße\tWeg\n",
    "padded.csv": "id,word,synonym1,synonym2,synonym3\n1,gut,schön,prima,sehr fein\n"
    "2,null,nichts,,\n3,Straße,Weg,,",
    "colons.txt": "gut: schön, prima, sehr fein\nnull: nichts\nStraße: Weg\n",
    "arrows.txt": "# Solr\ngut => schön, prima, sehr fein\nnull => nichts\nStraße=>Weg\n",
    "indexed.csv": ',lemma,synonyms\n0,gut,"schön, prima, sehr fein"\n1,null,nichts\n2,Straße,Weg',
    "tagged.csv": "word,pos,alternatives\ngut,adj,schön|prima|sehr fein\nnull,adj,nichts\n"
    "Straße,noun,Weg",
    "scored.csv": "gut,schön,0.9\ngut,prima,0.8\ngut,sehr fein,0.7\nnull,nichts,1\nStraße,Weg,1",
    "long rows.csv": "word,synonyms\ngut,schön,prima,sehr fein\nnull,nichts\nStraße,Weg\n",
    "mapping.json": json.dumps(TABLE),
    "rows.jsonl": "\n".join(json.dumps({"word": k, "substitutes": v}) for k, v in TABLE.items()),
}


@pytest.mark.parametrize("name", [*FILES, "table.parquet", "a mapping"])
def test_a_table_of_ones_own_in_any_form(tmp_path, name):
    source = TABLE if name == "a mapping" else tmp_path / name
    if name in FILES:
        source.write_bytes(FILES[name].encode())
    elif source is not TABLE:
        pandas.DataFrame({"word": TABLE.keys(), "synonyms": TABLE.values()}).to_parquet(source)
    assert found(Synonyms(source=source), "Gut, die STRASSE ist null gute") == {
        "Gut": ["Schön", "Prima", "Sehr fein"],
        "STRASSE": ["WEG"],
        "null": ["nichts"],
    }


@pytest.mark.parametrize(
    ("table", "text", "expected"),
    [
        ({"电影": ["影片"], "电": ["雷"]}, "这部电影很好", ["电影"]),
        ({"अच्छा": ["बढ़िया"], "अच": ["x"]}, "यह अच्छा है", ["अच्छा"]),
        ({"café": ["bar"]}, "un cafe\u0301 noir", ["cafe\u0301"]),
        ({"a lot": ["much"], "lot": ["x"], "can": ["may"]}, "A  lot can't, can", ["A  lot", "can"]),
    ],
)
def test_a_table_serves_any_script_and_phrases(table, text, expected):
    assert list(found(Synonyms(source=table), text)) == expected


@pytest.mark.parametrize("source", [{}, {"a": ["A"]}, {"a": 3}, {1: ["b"]}, ["a", "b"]])
def test_a_table_without_substitutes_is_refused(source):
    with pytest.raises(ToughenError, match=r"substitutes|must be"):
        Synonyms(source=source).sites("")


@pytest.mark.parametrize(
    "text",
    [
        "word,kind,others\ngood,adj,fine\n",
        "good,adj,fine\nfilm,noun,movie\n",
        "0,good,fine\n1,bad,poor\n",
        "good, fine => great\n",
    ],
)
def test_a_table_whose_columns_are_unclear_is_refused(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ToughenError, match="substitutes"):
        Synonyms(source=tmp_path / "a.csv").sites("")


def test_results_tell_tables_apart_but_not_their_places(tmp_path):
    def described(name, content):
        (tmp_path / name).write_text(content)
        return Synonyms(source=tmp_path / name).describe()

    assert described("a.csv", "x,y") == described("b.csv", "x,y") != described("c.csv", "x,z")


def test_typos_change_one_letter_and_keep_a_word_legible():
    options = found(Typos(), "a Movie, 42 of bad")
    assert options.keys() == {"Movie", "bad"}
    assert {"Mvoie", "Moie", "Movvie", "Mocie", "M0vie", "M\u043evie"} <= set(options["Movie"])
    assert all(typo[0] in "M\u041c" and 4 <= len(typo) <= 6 for typo in options["Movie"])
    assert {"b@d", "baad"} <= set(options["bad"]) and not {"bd", "bsd"} & set(options["bad"])
    assert "хорошо" not in (slips := found(Typos(), "хорошо")["хорошо"]) and "хрошо" in slips
