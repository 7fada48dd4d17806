cimport cython

from ..._describe.spans cimport Span
from ..._guard.accepted cimport AcceptedDtypes
from ..._guard.quick cimport QuickReader
from .replays cimport replay_or_need

cdef object Marked
cdef frozenset EXACT_TYPES
cdef int ACCUMULATE, READ, READWRITE, MOST_ARGUMENTS

@cython.final
cdef class Shortcut:
    cdef readonly object key, recording, spares, torch_stream, cupy_stream

@cython.final
cdef class Shortcuts:
    cdef QuickReader _reader
    cdef AcceptedDtypes _dtypes
    cdef dict _known
    cdef Shortcut _last
    cdef object _cache, _device, _acting_for, _torch_stream, _cupy_stream
    cdef object _is_grad, _is_inference, _is_autocast

    @cython.locals(leaves=list, spans=list, shortcut=Shortcut, span=Span)
    cpdef replay(self, graphed, tuple args, part, bint has_room)
    cpdef tidy(self)
    @cython.locals(key=list, access=cython.int, is_marked=bint, span=Span, other=Span)
    cdef _read(self, graphed, tuple args, part, list leaves, list spans)
    @cython.locals(span=Span)
    cdef Span _span(self, value, int access)
    cdef _add_caller(self, list key)
    cdef _meet_frameworks(self, Shortcut found)
