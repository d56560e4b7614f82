"""Telling English from other languages, without WordNet."""

import pytest

from tests.corpora import write_wordnet
from toughen.adapters.text.english import is_english
from toughen.adapters.text.language import foreign_language
from toughen.core import BlackBox, Synonyms, evaluate

ENGLISH = ["The soup was cold, and nobody came to ask.", "Best purchase of the year"]
GERMAN = ["Die Suppe war leider kalt.", "Die Lieferung war überraschend schnell."]


@pytest.mark.parametrize(
    "texts",
    [
        [],
        ["ok"],
        ["12345", "!!!"],
        ENGLISH,
        ["lol u r gr8", "omg this is sooo baaad", "gonna b late sry", "meh", "luv it"],
        ["@maria_99 #tbt https://example.org/de/la/que so good", "at the café in São Paulo"],
        ["Nokia Lumia 520 case", "Sony Bravia remote control", "Adidas running shoes"],
    ],
)
def test_short_and_informal_english_is_english(texts):
    assert is_english(iter(texts))


@pytest.mark.parametrize(
    ("texts", "name"),
    [
        (GERMAN, "German"),
        (8 * ENGLISH + 3 * GERMAN, "German"),
        (["Le service est lent et la soupe était froide."], "French"),
        (["La sopa estaba fría y el camarero fue muy lento."], "Spanish"),
        (["Het eten was koud en de bediening erg traag."], "Dutch"),
        (["Суп был холодный"], "Russian"),
        (["汤是凉的"], "Chinese"),
        (["huono", "kallis", "mahtava", "hidas", "nopea", "halpa"], "another language"),
    ],
)
def test_another_language_is_named(texts, name):
    assert not is_english(texts) and name in foreign_language(texts)


def test_english_synonyms_on_german_texts_are_a_doubt_but_ones_own_are_not(tmp_path):
    source = write_wordnet(tmp_path / "wordnet")
    model = BlackBox(lambda texts: [int("kalt" in text) for text in texts], queries=1000)
    data = (GERMAN, [1, 0])
    result = evaluate(model, data, Synonyms(1, source))
    (doubt,) = (warning for warning in result.warnings if warning.code == "foreign-language")
    assert doubt.doubt and "German" in doubt.message
    own = Synonyms(1, {"leider": ["bedauerlicherweise"], "schnell": ["rasch"]})
    assert evaluate(model, data, own).trusted
