cimport cython

from .._describe.spans cimport Span, address_t
from .accepted cimport AcceptedDtypes
from .adapters.cupy cimport CupyReader
from .adapters.device_array cimport DeviceArrayReader
from .adapters.torch cimport TorchReader
from .views cimport SchedulerArray

cdef tuple _AFTER_LEGACY_STREAM
cdef address_t LEGACY_STREAM, PER_THREAD_STREAM

@cython.final
cdef class QuickReader:
    cdef DeviceArrayReader _own
    cdef CupyReader _cupy
    cdef TorchReader _torch
    cdef object _place, _is_capturing, _is_foreign, _acting_for, _cupy_array, _tensor, _parameter
    cdef address_t _checked_stream
    cdef bint _uses_cupy, _uses_torch

    cdef void begin(self) noexcept
    cdef Span span(self, array, AcceptedDtypes dtypes, int access)
    cdef void follow(self, bint cupy, bint torch) noexcept
    cdef tuple producers(self)
    cdef tuple _follow(self, tuple producers, address_t handle, stream, caller)
    cdef finish(self, list spans)
