"""Keeps the API reference to the members that tests/fixtures/surface.json promises."""

import json
from pathlib import Path

import griffe

RECORD = Path(__file__).parents[1] / "tests" / "fixtures" / "surface.json"


class Promised(griffe.Extension):
    def on_package(self, *, pkg, **_):
        promised = json.loads(RECORD.read_text("utf-8"))
        packages = [pkg["core"], pkg["reports"], pkg["adapters"]]
        packages += pkg["adapters"].modules.values()
        for thing in (thing for package in packages for thing in package.members.values()):
            if thing.path in promised and thing.is_class:
                own = [name for name in promised if name.startswith(f"{thing.path}.")]
                _keep(thing, {name.rpartition(".")[2] for name in own}, promised[thing.path])


def _keep(kind, members, arguments):
    """A dataclass describes its arguments as attributes, so those stay in its docstring."""
    kind = kind.final_target if kind.is_alias else kind
    for name in set(kind.members) - members - ({"__init__"} if arguments else set()):
        del kind.members[name]
    for section in kind.docstring.parsed if kind.docstring else ():
        if section.kind is griffe.DocstringSectionKind.attributes:
            section.value = [a for a in section.value if a.name in members or a.name in arguments]
