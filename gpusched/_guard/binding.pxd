cimport cython

from .._describe.spans cimport Span, address_t, new_span
from .bound cimport Bound
from .packing cimport Packer
from .slots cimport PointerSlot, ValueSlot
from .views cimport Borrowed

cdef object Marked, SchedulerArray, _AFTER_LEGACY_STREAM
cdef int READ, LEGACY_STREAM, PER_THREAD_STREAM

@cython.final
cdef class TensorMethods:
    cdef object data_ptr, get_device, is_contiguous, is_neg, storage_offset, untyped_storage

@cython.final
cdef class Binder:
    cdef public object rules
    cdef Packer _packer
    cdef Py_ssize_t _count
    cdef bint _has_extents, _is_packing
    cdef list _values, _pointers
    cdef tuple _torch_tensors
    cdef TensorMethods _torch
    cdef object _place, _device, _cupy_array, _cupy_stream, _torch_stream

    @cython.locals(bound=Bound)
    cpdef Bound bind(self, tuple args)
    @cython.locals(
        value_slot=ValueSlot,
        slot=PointerSlot,
        span=Span,
        access=cython.int,
        uses_cupy=bint,
        uses_torch=bint,
    )
    cdef Bound _bind_usual(self, tuple args)
    @cython.locals(start=address_t, size=address_t)
    cdef Span _cupy_span(self, PointerSlot slot, array, int access)
    @cython.locals(
        torch=TensorMethods, start=address_t, nbytes=address_t, skipped=address_t, room=address_t
    )
    cdef Span _torch_span(self, PointerSlot slot, tensor, int access)
    cdef Span _own_span(self, PointerSlot slot, array, int access)
    @cython.locals(handle=address_t)
    cdef _producers(self, bint uses_cupy, bint uses_torch)
    @cython.locals(slot=PointerSlot, span=Span)
    cdef bint _extents_fit(self, arguments, list spans)
