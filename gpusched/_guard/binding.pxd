cimport cython

from .._describe.spans cimport Span, address_t
from .adapters.cupy cimport CupyReader
from .adapters.device_array cimport own_span
from .adapters.torch cimport TorchReader
from .bound cimport Bound, holding_span
from .packing cimport Packer
from .slots cimport PointerSlot, ValueSlot

cdef object Marked, SchedulerArray, _AFTER_LEGACY_STREAM
cdef int LEGACY_STREAM, PER_THREAD_STREAM

@cython.final
cdef class Binder:
    cdef public object rules
    cdef Packer _packer
    cdef Py_ssize_t _count
    cdef bint _has_extents, _is_packing
    cdef list _values, _pointers
    cdef CupyReader _cupy
    cdef TorchReader _torch
    cdef object _place, _cupy_array, _tensor, _parameter, _is_capturing, _is_foreign
    cdef address_t _own_stream

    @cython.locals(bound=Bound)
    cpdef Bound bind(self, tuple args)
    @cython.locals(
        value_slot=ValueSlot,
        slot=PointerSlot,
        span=Span,
        access=cython.int,
        uses_cupy=bint,
        uses_torch=bint,
        has_unordered=bint,
    )
    cdef Bound _bind_usual(self, tuple args)
    cdef _producers(self, bint uses_cupy, bint uses_torch)
    cdef _follow(self, tuple producers, address_t handle, stream)
    @cython.locals(slot=PointerSlot, span=Span)
    cdef bint _extents_fit(self, arguments, list spans)
    @cython.locals(slot=PointerSlot)
    cdef bint _stop_ordering(self, tuple args, list spans)
