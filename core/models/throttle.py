"""Keeps a black box's queries to a rate, and repeats those that fail for the moment."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

Answer = TypeVar("Answer")

# The seconds before each further try.
WAITS = (1, 2, 4, 8, 16, 32)
LONGEST_WAIT = 300
STATUSES = (408, 429, 500, 502, 503, 504)
CODE = "|".join(map(str, STATUSES))
# In the names of an error's classes or in its message, whichever client raised it.
TRANSIENT = re.compile(
    rf"(http|status|code|error)\W{{0,3}}({CODE})\b|time[d ]*out|unavailable|rate.?limit|throttl"
    r"|too.?many.?requests|overloaded|connect(ion)?error|urlerror|incompleteread",
    re.IGNORECASE,
)


@dataclass
class Throttle:
    """`rate` is the most queries a second, on average. A call holds one for each sample."""

    rate: float | None = None
    _free_at: float = 0.0

    def __call__(self, ask: Callable[[], Answer], queries: int) -> Answer:
        for wait in WAITS:
            try:
                return self._paced(ask, queries)
            except Exception as error:  # Each client of a service has kinds of its own.
                if not is_transient(error):
                    raise
                time.sleep(max(wait, _asked_wait(error)))
        return self._paced(ask, queries)

    def _paced(self, ask: Callable[[], Answer], queries: int) -> Answer:
        if self.rate is not None:
            time.sleep(max(0.0, self._free_at - time.monotonic()))
            self._free_at = time.monotonic() + queries / self.rate
        return ask()


def is_transient(error: BaseException) -> bool:
    """An HTTP status decides, if the error has one."""
    response = getattr(error, "response", error)
    status = getattr(response, "status_code", None) or getattr(response, "status", None)
    if isinstance(status, int):
        return status in STATUSES
    kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
    return bool(TRANSIENT.search(f"{kinds}: {error}"))


def _asked_wait(error: BaseException) -> int:
    headers = getattr(getattr(error, "response", error), "headers", None) or {}
    seconds = str(headers.get("Retry-After", ""))
    return min(int(seconds), LONGEST_WAIT) if seconds.isdecimal() else 0
