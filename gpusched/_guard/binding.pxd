cimport cython

from .._describe.spans cimport Span, new_span
from .accepted cimport AcceptedDtypes
from .adapters.numpy cimport quick_view
from .bound cimport Bound, HostArgument, holding_span, new_bound
from .packing cimport Packer
from .pinned cimport PinnedRanges
from .quick cimport QuickReader
from .slots cimport PointerSlot, ValueSlot
from .views cimport ArrayView

cdef object Marked, ndarray
cdef int READWRITE

@cython.final
cdef class Binder:
    cdef public object rules
    cdef Packer _packer
    cdef QuickReader _reader
    cdef PinnedRanges _pinned
    cdef AcceptedDtypes _touched_dtypes
    cdef Py_ssize_t _count
    cdef bint _has_extents, _is_packing
    cdef list _values, _pointers

    @cython.locals(bound=Bound)
    cpdef Bound bind(self, tuple args, touches=*)
    @cython.locals(
        value_slot=ValueSlot, slot=PointerSlot, span=Span, access=cython.int, has_unordered=bint,
        view=ArrayView, staged=tuple,
    )
    cdef Bound _bind_usual(self, tuple args, touches)
    @cython.locals(slot=PointerSlot, span=Span)
    cdef bint _extents_fit(self, arguments, list spans)
    @cython.locals(slot=PointerSlot)
    cdef bint _stop_ordering(self, tuple args, list spans)
    @cython.locals(span=Span, access=cython.int)
    cdef bint _touch(self, touches, list spans)

@cython.locals(host=HostArgument, other=HostArgument, span=Span, index=Py_ssize_t)
cdef bint _take_out_staged(list spans, tuple staged)
