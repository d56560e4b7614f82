"""Reads YAML without guessing types.

YAML would turn a folder named 007 into 7, a column named "no" into false, and leave 1e-3 a string.
Here scalars stay as they were typed, and the setting that receives one decides what it means.
"""

from typing import Any

import yaml

from ..errors import ToughenError

NULLS = ("", "~", "null", "Null", "NULL")
MOST_LEVELS = 20
# Once aliases are expanded. A long string counts as a value for each hundred characters.
MOST_VALUES = 100_000


class Typed(str):
    """A scalar written without quotes, which may therefore stand for a number or a boolean."""


def parse(text: str, source: str) -> Any:
    try:
        node = yaml.compose(text, yaml.BaseLoader)
        return None if node is None else _value(node, source, [MOST_VALUES], 0)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or error
        raise ToughenError(
            f"{source}{where} isn't valid YAML: {problem}. Indent with spaces, and put quotes "
            "around a value that holds a colon or a bracket."
        ) from error
    except RecursionError as error:
        raise ToughenError(
            f"{source[:200]} nests too deeply; the limit is {MOST_LEVELS} levels."
        ) from error


def parse_value(text: str) -> Any:
    """The value of a command-line override: a list, a mapping, null, or the string as typed."""
    if text[:1] + text[-1:] in ("[]", "{}"):
        return parse(text, text)
    return None if text in NULLS else Typed(_without_zero(text, "An override"))


def dump(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # In any other style, some line breaks would come back as spaces.
        style = None if data.isprintable() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(list, _Dumper.represent_list)


def _without_zero(text: str, source: str) -> str:
    if "\0" in text:
        raise ToughenError(
            f"{source} holds the character zero, in {text[:60]!r}. Between double quotes \\0 means "
            "that; put a path with backslashes in single quotes."
        )
    return text


def _value(node: yaml.Node, source: str, budget: list[int], level: int) -> Any:
    if level > MOST_LEVELS:
        raise RecursionError
    budget[0] -= 1 + len(node.value) // 100
    if budget[0] < 0:
        raise ToughenError(
            f"{source} expands to over {MOST_VALUES:,} values; remove its nested aliases."
        )
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, source, budget, level + 1) for item in node.value]
    if not isinstance(node, yaml.MappingNode):
        quoted, text = getattr(node, "style", None), _without_zero(node.value, source)
        return text if quoted else None if text in NULLS else Typed(text)
    mapping: dict[str, Any] = {}
    inherited: dict[str, Any] = {}
    for key, item in node.value:
        where = f"{source}, line {key.start_mark.line + 1}"
        if not isinstance(key, yaml.ScalarNode):
            raise ToughenError(f"{where}: a key must be a word.")
        budget[0] -= len(key.value) // 100
        name, value = key.value, _value(item, source, budget, level + 1)
        if name == "<<" and isinstance(value, dict):
            inherited = value
        elif name in mapping:
            raise ToughenError(f"{where}: {name} is set twice; keep one.")
        else:
            mapping[name] = value
    return inherited | mapping
