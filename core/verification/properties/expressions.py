"""Reads the S-expressions of a VNN-LIB file."""

import gzip
import re
import sys
import zlib
from pathlib import Path
from typing import Any

from ...errors import ToughenError

MOST_BYTES, MOST_DEPTH = 64 * 2**20, 100
# A name with an index, such as X[0, 1], is one token.
TOKEN = re.compile(r";[^\r\n]*|[()]|[^\s();\[]*\[[^\]();]{0,200}\]|[^\s();]+")

# A token, or a list of expressions.
Expression = Any


class Malformed(Exception):
    """What is wrong with an expression."""


def expressions_in(path: Path) -> list[tuple[int, Expression]]:
    """Those at the top level, each with the number of the line on which it begins."""
    found, stack, first = list[tuple[int, Expression]](), list[list[Expression]](), 0
    for number, line in enumerate(_text_of(path).splitlines(), 1):
        for token in map(sys.intern, TOKEN.findall(line)):
            if token == "(":
                first = first if stack else number
                stack.append([])
                if len(stack) > MOST_DEPTH:
                    raise refusal(path, number, f"it nests more than {MOST_DEPTH} deep")
            elif token[0] == ";":
                continue
            elif not stack:
                raise refusal(path, number, f"{shown(token)} stands outside any parentheses")
            elif token != ")":
                stack[-1].append(token)
            elif len(stack) > 1:
                stack[-2].append(stack.pop())
            else:
                found.append((first, stack.pop()))
    if stack:
        raise refusal(path, first, "a parenthesis is never closed; the file may be cut short")
    return found


def refusal(path: Path, line: int, cause: object) -> ToughenError:
    return ToughenError(f"{path} isn't a property that can be read: on line {line:,}, {cause}.")


def shown(expression: Expression) -> str:
    if isinstance(expression, str):
        return repr(expression[:40])
    head = expression[0][:40] if expression and isinstance(expression[0], str) else ""
    return repr(f"({head} …)")


def _text_of(path: Path) -> str:
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise ToughenError(
                f"{path} is too large: a property has at most {MOST_BYTES >> 20} MB."
            )
        return data.decode("utf-8-sig")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ToughenError(f"{path} is damaged: {error}.") from error
    except UnicodeDecodeError as error:
        raise ToughenError(f"{path} isn't in UTF-8, as a VNN-LIB file is.") from error
