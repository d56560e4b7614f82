"""Linear relations between a table's columns, written as in "debt + 2 * fees <= income"."""

import ast
import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..data.columns import TableSchema
from ..errors import ToughenError

SIGNS = {ast.LtE: (1,), ast.GtE: (-1,), ast.Eq: (1, -1)}
SPELLINGS = str.maketrans({"≤": "<=", "≥": ">=", "·": "*", "×": "*", "−": "-"})
MOST_CHARACTERS = 10_000


def inequalities(relations: Sequence[str], schema: TableSchema) -> np.ndarray:
    """A row (a, c) for each a·x + c ≤ 0. An equation gives two."""
    rows = [row for written in relations for row in _Relation(written, schema).rows()]
    return np.array(rows).reshape(len(rows), len(schema.columns) + 1)


class _Relation:
    def __init__(self, written: str, schema: TableSchema) -> None:
        self.written, self.schema = written, schema
        self.one = np.eye(1, len(schema.columns) + 1, len(schema.columns))[0]

    def rows(self) -> list[np.ndarray]:
        source = re.sub(r"`([^`]*)`|(?<![<>=!])=(?!=)", _as_python, self.written[:MOST_CHARACTERS])
        try:
            tree = ast.parse(source.translate(SPELLINGS).strip(), mode="eval").body
            if not isinstance(tree, ast.Compare) or len(self.written) > MOST_CHARACTERS:
                raise SyntaxError
            sides = [self._form(side) for side in (tree.left, *tree.comparators)]
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise self._refused("isn't a comparison") from error
        if any(type(comparison) not in SIGNS for comparison in tree.ops):
            raise self._refused("compares otherwise than by <=, >= or ==")
        steps = zip(tree.ops, pairwise(sides), strict=True)
        return [sign * (a - b) for comparison, (a, b) in steps for sign in SIGNS[type(comparison)]]

    def _form(self, node: ast.expr) -> np.ndarray:
        """A coefficient for each column, and then the constant."""
        match node:
            case ast.Constant(int(number) | float(number)):
                return number * self.one
            case ast.Name(name) | ast.Constant(str(name)):
                return self._columns(name)
            case ast.UnaryOp(ast.USub(), inner):
                return -self._form(inner)
            case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
                return self._form(left) + (1 if isinstance(sign, ast.Add) else -1) * self._form(
                    right
                )
            case ast.BinOp(left, ast.Mult(), right):
                factor, other = sorted(map(self._form, (left, right)), key=lambda f: f[:-1].any())
                if not factor[:-1].any():
                    return factor[-1] * other
            case ast.BinOp(left, ast.Div(), ast.Constant(int(number) | float(number))) if number:
                return self._form(left) / number
        raise self._refused("isn't linear")

    def _columns(self, pattern: str) -> np.ndarray:
        """A pattern stands for the sum of its columns."""
        form = np.zeros_like(self.one)
        for at in self.schema.find(pattern, f"The relation {self.written}"):
            if self.schema.columns[at].type == "category":
                raise self._refused(f"adds up {self.schema.names[at]}, which holds categories")
            form[at] = 1
        return form

    def _refused(self, fault: str) -> ToughenError:
        return ToughenError(
            f"The relation {self.written[:200]} {fault}. Write one such as `net pay` + 2 * fees <= "
            "income, with backticks around a name that has spaces or signs."
        )


def _as_python(found: re.Match[str]) -> str:
    return "==" if found[1] is None else repr(found[1])
