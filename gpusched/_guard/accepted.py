"""The dtypes that one parameter has accepted, so that the quick readers need not judge them."""

from __future__ import annotations

from typing import Any

_MOST_REMEMBERED = 32


class AcceptedDtypes:
    """Each is kept as its framework spells it, with how many such elements make one pointee."""

    __slots__ = ("_dtype", "_group", "_known", "is_complex", "itemsize")

    def __init__(self) -> None:
        self._known: dict[object, tuple[int, int, bool]] = {}
        self._dtype: object = None
        self._group = self.itemsize = 0
        self.is_complex = False  # only such a tensor can be waiting to be conjugated

    def add(self, dtype: object, itemsize: int, group: int) -> None:
        if len(self._known) < _MOST_REMEMBERED:
            self._known[dtype] = group, itemsize, getattr(dtype, "is_complex", False)
            self._dtype = None

    def tune_to(self, dtype: object, array: Any) -> bool:
        """Set `itemsize` and `is_complex` for `array`. False if none like it has been accepted."""
        if dtype is not self._dtype:
            self._group, self.itemsize, self.is_complex = self._known.get(dtype, (0, 0, False))
            self._dtype = dtype
        return self._group == 1 or (self._group > 1 and not array.shape[-1] % self._group)
