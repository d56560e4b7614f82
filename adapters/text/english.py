"""English synonyms from WordNet that keep a word's sense, part of speech and inflection."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, pairwise
from typing import NamedTuple

import lemminflect
import regex

from toughen.core import Site

from . import grammar
from .language import foreign_language
from .language import is_english as is_english
from .substitutes import cased_like
from .wordnet import PARTS, Entry, Synset, WordNet

WORD = regex.compile(r"[\w'’@#/\\-]+(?:\.\w+)*")
TAGS = dict(zip(PARTS, ("NOUN", "VERB", "ADJ", "ADV"), strict=True))
PLAIN = {"noun": "NN", "verb": "VB", "adj": "JJ", "adv": "RB"}
# What a substitute may look like. WordNet joins the words of a phrase with underscores.
SPELT = {
    "noun": r"[a-z]{3,}([-_][a-z]{3,})?",
    "verb": r"[a-z]{3,}",
    "adj": r"[a-z]{3,}(-[a-z]+)*",
    "adv": r"[a-z]{2,}(_[a-z]+)*",
}
# With more attested senses than these, a word is swapped only in its first, or not at all.
VAGUE, HOPELESS = 4, 7


class _Reading(NamedTuple):
    part: str
    lemma: str
    tags: frozenset[str]
    entry: Entry


class English:
    """A synonym counts only if the shared sense is among the commonest of both words.

    A word's part of speech follows from its neighbours and from how often each was attested.
    Where that leaves a doubt, the word stays.
    """

    foreign_language = staticmethod(foreign_language)

    def __init__(self, wordnet: WordNet, senses: int, most: int) -> None:
        self.wordnet, self.senses, self.most = wordnet, senses, most
        self._readings, self._synonyms = cache(self._find_readings), cache(self._find_synonyms)

    def __call__(self, text: str) -> list[Site]:
        found, sites = list(WORD.finditer(text)), []
        words = [match[0].lower().replace("’", "'") for match in found]
        gaps = ["\n", *(text[a.end() : b.start()] for a, b in pairwise(found)), "\n"]
        # The capitals of a headline or of shouting say nothing about names.
        headline = len(found) > 3 and all(m[0][0].isupper() for m in found if m[0].isalpha())
        for at, match in enumerate(found):
            before = words[at - 1] if _is_blank(gaps[at]) else ""
            after = words[at + 1] if _is_blank(gaps[at + 1]) else ""
            opens = regex.search(r"[.!?:\n]", gaps[at])
            named = not opens or (after not in ("", "i") and found[at + 1][0].istitle())
            if match[0][0].isupper() and named and not headline:
                continue
            if options := self._options(before, words[at], after):
                sites.append(
                    Site(
                        match.start(), match.end(), tuple(cased_like(match[0], o) for o in options)
                    )
                )
        return sites

    def _options(self, before: str, word: str, after: str) -> Sequence[str]:
        if not (word.isascii() and word.isalpha()) or len(word) < 3 or word in grammar.FIXED:
            return ()
        if before in grammar.TITLES or not (readings := self._readings(word)):
            return ()
        if (reading := _likeliest(readings, before, after)) is None:
            return ()
        if self._in_a_phrase(before, word, after):
            return ()
        options = self._synonyms(word, reading.part, reading.lemma, reading.tags)
        if before in ("a", "an"):
            options = [option for option in options if grammar.article(option) == before]
        return [option for option in options if option not in (before, after)][: self.most]

    def _in_a_phrase(self, before: str, word: str, after: str) -> bool:
        """Such as `falls flat` or `at least`, whose words don't mean what they do alone."""
        for first, second in ((before, word), (word, after)):
            heads, tails = ({w, *(r.lemma for r in self._readings(w))} for w in (first, second))
            phrases = (f"{a}{mark}{b}" for a in heads for b in tails for mark in "_-" if a and b)
            if any(self.wordnet.entry(phrase, part) for phrase in phrases for part in PARTS):
                return True
        return False

    def _find_readings(self, word: str) -> list[_Reading]:
        lemmas, found = lemminflect.getAllLemmas(word), []
        for part, tag in TAGS.items():
            for lemma in dict.fromkeys([*lemmas.get(tag, ()), word]):
                if (entry := self.wordnet.entry(lemma, part)) is not None:
                    forms = _forms(lemma, part).items()
                    tags = {name for name, spelt in forms if word in spelt and name != "VBP"}
                    plain = {PLAIN[part]} if lemma == word and part != "verb" else set()
                    found.append(_Reading(part, lemma, frozenset(plain or tags or {"VB"}), entry))
        return found

    def _find_synonyms(self, word: str, part: str, lemma: str, tags: frozenset[str]) -> list[str]:
        entry = self.wordnet.entry(lemma, part)
        assert entry is not None
        first = self.wordnet.synset(entry.senses[0], part)
        if lemma not in map(_unmarked, first.words):  # It is spelt with a capital: a name.
            return []
        lemmas = chain(self._lemmas(entry, part), self._adverbs(first) if part == "adv" else ())
        forms = dict.fromkeys(filter(None, (_inflected(other, part, tags) for other in lemmas)))
        return [form for form in forms if grammar.may_replace(form, word)]

    def _adverbs(self, synset: Synset) -> Iterator[str]:
        """Those of the synonyms of the adjective that an adverb is made from."""
        for offset in (offset for symbol, offset in synset.pointers if symbol == "\\"):
            for adjective in self._members(offset, "adj", 1):
                adverb = regex.sub("yly$", "ily", f"{adjective}ly")
                if (entry := self.wordnet.entry(adverb, "adv")) and len(entry.senses) == 1:
                    yield adverb

    def _lemmas(self, entry: Entry, part: str) -> Iterator[str]:
        """A word's first sense takes more of the other word's senses than its later ones do."""
        if entry.attested > HOPELESS and part != "adj":
            return
        count = self.senses - (entry.attested > VAGUE)
        for rank, offset in enumerate(_commonest(entry, max(1, count))):
            members = self._members(offset, part, 1 if rank else self.senses + 1)
            yield from (word for word in members if not rank or self._is_usual(word, part))
        first = self.wordnet.synset(entry.senses[0], part)
        for symbol, offset in first.pointers if _commonest(entry, self.senses) else ():
            # A similar adjective. The narrower ones are many and odd, so only usual ones count.
            for word in self._members(offset, part, 1) if symbol == "&" else ():
                if first.satellite or (entry.attested <= VAGUE and self._is_usual(word, part)):
                    yield word

    def _is_usual(self, word: str, part: str) -> bool:
        entry, lemmas = self.wordnet.entry(word, part), lemminflect.getAllLemmas(word)
        return bool(entry and entry.attested and lemmas.get(TAGS[part], ("",))[0] == word)

    def _members(self, offset: str, part: str, ranks: int) -> Iterator[str]:
        """The words for which this synset is among so many of the commonest."""
        synset = self.wordnet.synset(offset, part)
        if any(symbol in (";u", "@i") for symbol, _ in synset.pointers):  # Slang, or a name.
            return
        for word in synset.words:
            # An adjective with a mark can stand only before its noun, or only after it.
            theirs = regex.fullmatch(SPELT[part], word) and self.wordnet.entry(word, part)
            if (
                theirs
                and offset in _commonest(theirs, ranks)
                and self._is_mostly(word, part, theirs)
            ):
                yield word

    def _is_mostly(self, word: str, part: str, entry: Entry) -> bool:
        others = (self.wordnet.entry(word, other) for other in PARTS if other != part)
        return all(other is None or other.attested <= entry.attested for other in others)


def _commonest(entry: Entry, count: int) -> list[str]:
    """Senses that were never attested stand in no order."""
    if not entry.attested:
        return entry.senses if len(entry.senses) <= count else []
    return entry.senses[: min(count, entry.attested)]


def _likeliest(readings: Sequence[_Reading], before: str, after: str) -> _Reading | None:
    parts = grammar.expected(before, after)
    fitting = [reading for reading in readings if reading.part in parts] or readings
    participles = [reading for reading in readings if reading.tags & {"VBG", "VBN"}]
    if participles and grammar.is_verbal(before, after):
        fitting = participles
    elif participles and before in grammar.PREPOSITIONS:
        return None
    elif adjectives := [r for r in fitting if participles and r.part == "adj"]:
        # As an adjective it means something else, unless that use is the usual one.
        usual = adjectives[0].entry.attested or participles[0].entry.attested < 2
        return adjectives[0] if usual else None
    best, *others = sorted(fitting, key=lambda reading: -reading.entry.attested)
    rivals = sum(other.entry.attested + 0.2 for other in others)
    return best if best.entry.attested + 0.2 > 1.5 * rivals else None


@cache
def _forms(lemma: str, part: str) -> dict[str, tuple[str, ...]]:
    forms = dict(lemminflect.getAllInflections(lemma, TAGS[part]))
    return {"VBN": forms["VBD"]} | forms if "VBD" in forms else forms


def _inflected(lemma: str, part: str, tags: frozenset[str]) -> str | None:
    """Its form under every tag that the word may have, if that is one form."""
    *first, last = lemma.split("_")
    forms = _forms(last, part) | {PLAIN[part]: (last,)}
    found = {forms.get(tag, ("",))[0] for tag in tags}
    return " ".join([*first, *found]) if len(found) == 1 and all(found) else None


def _unmarked(word: str) -> str:
    return word.partition("(")[0]


def _is_blank(gap: str) -> bool:
    return gap.isspace() and "\n" not in gap
