"""The quick readers, and the streams that their arrays come from.

Compiled, nothing here is a Python call but what the frameworks themselves require.
"""

from __future__ import annotations

from typing import Any

from .._describe.spans import Span
from .accepted import AcceptedDtypes
from .adapters.cupy import CupyReader
from .adapters.device_array import DeviceArrayReader
from .adapters.torch import TorchReader
from .caller import ACTING_FOR
from .imported import loaded
from .views import LEGACY_STREAM, PER_THREAD_STREAM, Place, Producer, SchedulerArray

_AFTER_LEGACY_STREAM: tuple[Producer, ...] = ((LEGACY_STREAM, None),)


class QuickReader:
    """Reads the arrays of one launch: `begin`, `span` for each, then `producers` and `finish`.

    It never refuses. None means that the full readers must decide.
    """

    def __init__(self, place: Place) -> None:
        self._place = place
        self._is_capturing, self._is_foreign = place.is_capturing, place.is_foreign
        self._acting_for = ACTING_FOR.get
        self._checked_stream = 0
        self._own = DeviceArrayReader(place)
        self._cupy: CupyReader
        self._torch: TorchReader
        self._cupy_array = self._tensor = self._parameter = None
        self._uses_cupy = self._uses_torch = False

    def meet_frameworks(self) -> None:
        """Look for the frameworks, which may be imported after the kernel is loaded."""
        if not self._place.is_gpu:
            return
        if self._cupy_array is None and loaded("cupy", "ndarray"):
            self._cupy = CupyReader(self._place.device)
            self._cupy_array = self._cupy.array_type
        if self._tensor is None and loaded("torch.nn", "Parameter"):
            self._torch = TorchReader(self._place.device)
            self._tensor, self._parameter = self._torch.tensor_type, self._torch.parameter_type

    def begin(self) -> None:
        self._uses_cupy = self._uses_torch = self._own.saw_exported = False

    def span(self, array: Any, dtypes: AcceptedDtypes, access: int) -> Span | None:
        if type(array) is self._cupy_array:
            self._uses_cupy = True
            return self._cupy.span(array, dtypes, access)
        if type(array) is self._tensor or type(array) is self._parameter:
            self._uses_torch = True
            return self._torch.span(array, dtypes, access)
        if isinstance(array, SchedulerArray):
            return self._own.span(array, dtypes, access)
        return None

    def follow(self, cupy: bool, torch: bool) -> None:
        """Have `producers` give these frameworks' streams, whatever arrays have been read."""
        self._uses_cupy |= cupy
        self._uses_torch |= torch

    def producers(self) -> tuple[Producer, ...] | None:
        producers: tuple[Producer, ...] | None = ()
        if not (self._uses_cupy or self._uses_torch or self._own.saw_exported):
            return producers

        caller = self._acting_for()
        if self._own.saw_exported:
            producers = self._follow((), LEGACY_STREAM, None, caller)
        if self._uses_cupy and producers is not None:
            stream = self._cupy.current_stream() if caller is None else caller.cupy_stream
            producers = self._follow(producers, stream.ptr, stream, caller)
        if self._uses_torch and producers is not None:
            handle = self._torch.current_stream() if caller is None else caller.torch_stream
            producers = self._follow(producers, handle or 0, None, caller)
        return producers

    def finish(self, spans: list[Span]) -> None:
        """The launch has passed."""
        if self._uses_torch:
            self._torch.announce_writes(spans)

    def _follow(
        self, producers: tuple[Producer, ...], handle: int, stream: object, caller: Any
    ) -> tuple[Producer, ...] | None:
        if handle <= PER_THREAD_STREAM:
            handle = LEGACY_STREAM
        for known in producers:
            if known[0] == handle:
                return producers

        if handle == LEGACY_STREAM:
            is_foreign = self._is_foreign(handle) if caller is None else caller.is_foreign
            return None if is_foreign else producers + _AFTER_LEGACY_STREAM
        if self._is_capturing(handle):
            return None
        if handle != self._checked_stream and self._is_foreign(handle):
            return None
        self._checked_stream = handle  # a stream never changes its context
        return producers + ((handle, stream),)  # noqa: RUF005, as unpacking would build a list
