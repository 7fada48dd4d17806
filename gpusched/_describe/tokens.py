"""Knowing whether any of several equal descriptions is still alive."""

from __future__ import annotations

import weakref
from typing import Any


class Token:
    def __init__(self, key: str) -> None:
        self._key = key

    def __reduce__(self) -> tuple[Any, ...]:
        return token_for, (self._key,)


_tokens: weakref.WeakValueDictionary[str, Token] = weakref.WeakValueDictionary()


def token_for(key: str) -> Token:
    """The object that every description with this key holds."""
    return _tokens.setdefault(key, Token(key))


def is_held(key: str) -> bool:
    return key in _tokens
