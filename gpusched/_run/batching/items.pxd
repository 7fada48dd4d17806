cimport cython

from ..._describe.spans cimport Span, new_span
from ..._guard.accepted cimport AcceptedDtypes
from ..._guard.adapters.numpy cimport quick_view
from ..._guard.caller cimport CallerReader
from ..._guard.pinned cimport PinnedRanges
from ..._guard.quick cimport QuickReader
from ..._guard.views cimport ArrayView
from ..memory.allocation cimport hold
from .request cimport Request

cdef int READ
cdef object CUPY, JAX, OURS, TORCH, ndarray

@cython.final
cdef class ItemReader:
    cdef object _name, _place
    cdef bint _to_host
    cdef QuickReader _quick
    cdef CallerReader _caller
    cdef AcceptedDtypes _dtypes
    cdef PinnedRanges _pinned
    cdef dict _frameworks

    @cython.locals(spans=list)
    cpdef read(self, Request request, tuple items)
    @cython.locals(span=Span, view=ArrayView)
    cdef bint _read_usual(self, Request request, tuple items, list spans) except -1
    @cython.locals(spans=list)
    cdef list _read_any(self, Request request, tuple items)

cpdef tuple with_producer(tuple known, producer)
