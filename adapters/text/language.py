"""Whether texts are English, and if not, which language they seem to be in."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice
from types import MappingProxyType

import lemminflect
import regex

from . import grammar
from .rewriting import UNSPACED

# Links, addresses, mentions and markup belong to no language.
NO_LANGUAGE = regex.compile(r"(?:https?://|www\.|[@#&/\\])\S+|<[^<>]{0,80}>")
WORD = regex.compile(rf"[{UNSPACED}]|[[\p{{L}}\p{{M}}]--[{UNSPACED}]]{{2,}}", regex.V1)
# Common function words.
FUNCTION_WORDS = MappingProxyType(
    {
        "German": "der das und ist nicht ein eine einen mit sich auf für von zu dem auch sehr ich "
        "aber sind wird oder wie nur kein keine ganz wir sie es nach bei wurde die war",
        "French": "le la les de des du un une et est pas que qui dans ce cette je il elle très "
        "avec mais sur au ne vous nous sont était",
        "Spanish": "el la los las de del un una es que en por para con muy pero se su al lo está "
        "como más fue este esta",
        "Portuguese": "os de da dos das um uma que não em para com muito mas se por foi está ao "
        "na mais você",
        "Italian": "il la le gli di del della un una che non per con molto ma sono questo questa "
        "si nel anche più",
        "Dutch": "de het een en van niet dat op te zijn voor ik maar ook heel erg deze er naar "
        "wordt geen aan die",
    }
)
SCRIPTS = MappingProxyType(
    {
        "CJK": "Chinese or Japanese",
        "HIRAGANA": "Japanese",
        "KATAKANA": "Japanese",
        "HANGUL": "Korean",
        "CYRILLIC": "Russian or another language in Cyrillic script",
    }
)
FOREIGN = frozenset(" ".join(FUNCTION_WORDS.values()).split())
ALSO_ENGLISH = frozenset({"die", "war"})
ENGLISH = frozenset(grammar.FIXED | grammar.HAVE | {"to", "or", "if", "ve", "ll", "re"})
MAX_TEXTS, MAX_CHARACTERS = 2000, 2000
# With fewer words than this, unknown words may just be names or slang.
MIN_WORDS = 5
MAX_FOREIGN_SHARE = 0.2


def is_english(texts: Iterable[str]) -> bool:
    """False if the texts as a whole, or over a fifth of them, are in another language."""
    return foreign_language(texts) is None


def foreign_language(texts: Iterable[str]) -> str | None:
    """A name for the language of texts that aren't English, such as "German". Else None."""
    split = [words for text in islice(texts, MAX_TEXTS) if (words := _words(text))]
    foreign = [words for words in split if _is_foreign(words)]
    if len(foreign) > MAX_FOREIGN_SHARE * len(split):
        return _name([word for words in foreign for word in words])
    # Texts that are too short to tell one by one.
    pooled = [word for words in split for word in words]
    return _name(pooled) if _is_foreign(pooled) else None


def _words(text: str) -> list[str]:
    return WORD.findall(NO_LANGUAGE.sub(" ", text[:MAX_CHARACTERS]).lower())


def _is_foreign(words: Sequence[str]) -> bool:
    if sum(_script(word) != "LATIN" for word in words) > len(words) / 2:
        return True
    known = sum(map(_is_english_word, words))
    english = sum(word in ENGLISH for word in words)
    foreign = sum(word in FOREIGN and word not in ALSO_ENGLISH for word in words)
    accented = not all(word.isascii() for word in words)
    if foreign > english or (accented and not english):
        return len(words) > 2 and known < 0.6 * len(words)
    return len(words) >= MIN_WORDS and known < 0.3 * len(words)


@lru_cache(2**15)
def _is_english_word(word: str) -> bool:
    return word in ENGLISH or (word not in FOREIGN and bool(lemminflect.getAllLemmas(word)))


def _script(word: str) -> str:
    """NFKC turns styled and full-width letters into plain ones."""
    return unicodedata.name(unicodedata.normalize("NFKC", word)[0], "LATIN").split()[0]


def _name(words: Sequence[str]) -> str:
    scripts = Counter(map(_script, words))
    if scripts.pop("LATIN", 0) < len(words) / 2:
        script = scripts.most_common(1)[0][0]
        return SCRIPTS.get(script, f"a language in {script.title()} script")
    counts = Counter(words)
    found = {
        name: [counts[word] for word in listed.split() if word in counts]
        for name, listed in FUNCTION_WORDS.items()
    }
    name = max(found, key=lambda name: sum(found[name]))
    return name if sum(found[name]) > 0.12 * len(words) else "another language"
