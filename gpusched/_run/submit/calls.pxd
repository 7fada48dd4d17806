cimport cython

from ..._describe.spans cimport new_span
from ..._guard.imported cimport is_a, loaded
from ..._guard.views cimport ArrayView
from ..calls.containers cimport leaves
from ..work.call cimport Call

cdef object Marked

@cython.final
cdef class CallRequest:
    cdef public object name, function, args
    cdef object arrays, touches, caller, place, runs_on_stream

    @cython.locals(view=ArrayView, call=Call, is_marked=bint, is_required=bint)
    cdef Call _compose(self)

cdef _identity_of(function)
cdef list _memory_of(leaf)
