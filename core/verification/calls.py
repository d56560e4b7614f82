"""One operator of an exported graph with its arguments, as a rule receives it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate

from .nodes import Node


class NoRule(Exception):
    """The operator can't be bounded. The message, if any, says in which of its uses."""


@dataclass(frozen=True)
class Call:
    """What depends on the model's input is a node, and all else is a tensor or a plain value.

    Attributes:
        arguments: All of them, under the names and in the order of the operator's schema.
        shapes: That of each result.
        dtype: The type in which the model holds the first result.
        zero: A scalar of the type and on the device that constants need.
    """

    operator: Any
    arguments: Mapping[str, Any]
    shapes: Sequence[torch.Size]
    dtype: torch.dtype
    zero: Tensor

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def get(self, name: str) -> Any:
        return self.arguments.get(name)

    @property
    def name(self) -> str:
        return self.operator._opname

    @property
    def operands(self) -> list[Any]:
        return list(self.arguments.values())

    @property
    def shape(self) -> torch.Size:
        return self.shapes[0]

    @property
    def nodes(self) -> list[Node]:
        found: list[Any] = []
        map_aggregate(self.operands, found.append)
        return [operand for operand in found if isinstance(operand, Node)]

    @property
    def x(self) -> Node:
        """The first argument, which has to be the only one that varies."""
        first = self.operands[0]
        if self.nodes != [first]:
            raise NoRule("with weights or settings that depend on the input")
        return first

    def run(self, *values: Tensor, **changed: Any) -> Any:
        """The operator itself, with a value for each node."""
        given = iter(values)
        arguments: Any = map_aggregate(
            {**self.arguments, **changed}, lambda a: next(given) if isinstance(a, Node) else a
        )
        schema = self.operator._schema.arguments
        keywords = {a.name: arguments[a.name] for a in schema if a.kwarg_only}
        return self.operator(*(arguments[a.name] for a in schema if not a.kwarg_only), **keywords)


# Gives a node or a constant, or a list of those for an operator with several results.
Rule = Callable[[Call], Any]


def by_name(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {
        argument.name: args[at]
        if at < len(args)
        else kwargs.get(argument.name, argument.default_value)
        for at, argument in enumerate(operator._schema.arguments)
    }
