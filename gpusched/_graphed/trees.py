"""Taking nested tuples, lists and dicts apart, and putting them together around other leaves."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

Structure = tuple[type, tuple[Any, ...] | None, tuple[Any, ...]] | None
"""A container's type, its keys if it has any, and its items' structures. A leaf has None."""


def flatten(tree: Any, leaves: list[Any]) -> Structure:
    """Append the tree's leaves to `leaves`, and return the rest of it in a hashable form."""
    kind = type(tree)
    if kind is tuple or kind is list or _is_named_tuple(kind):
        return kind, None, tuple([flatten(item, leaves) for item in tree])
    if kind is dict or kind is OrderedDict:
        return kind, tuple(tree), tuple([flatten(item, leaves) for item in tree.values()])
    leaves.append(tree)
    return None


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [unflatten(child, leaves) for child in children]
    if keys is not None:
        return kind(zip(keys, items, strict=True))
    return getattr(kind, "_make", kind)(items)


def _is_named_tuple(kind: type) -> bool:
    """Python's own, or one made in C, such as what `torch.max` returns."""
    return issubclass(kind, tuple) and (hasattr(kind, "_make") or hasattr(kind, "n_fields"))
