"""What the observers share: optional packages, and users' names made safe to export."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

LONGEST_TEXT = 200
OTHER = "(other)"  # no kernel can have this name


@contextmanager
def importing(package: str, extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"This observer needs {package}, which did not import ({error}). In a gpusched "
            f'checkout, run `pip install ".[{extra}]"`.'
        ) from error


def as_text(value: object) -> str:
    """Short, and valid as UTF-8."""
    return str(value)[:LONGEST_TEXT].encode(errors="backslashreplace").decode()


class Labels:
    """The first `limit` different values stand for themselves, and all later ones for `OTHER`."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._known: set[str] = set()

    def __call__(self, value: object) -> str:
        text = as_text(value)
        if text not in self._known:
            if len(self._known) >= self._limit:
                return OTHER
            self._known.add(text)
        return text
