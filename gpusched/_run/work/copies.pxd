# options: no_gc=True,freelist=64
cimport cython

from ..._describe.spans cimport new_span
from ..._guard.views cimport ArrayView
from ..memory.regions cimport new_use

cdef object COPY, ZERO
cdef int READ, READWRITE, WRITE

@cython.final
cdef class CopyStep:
    cdef readonly ArrayView destination, source
    cdef readonly object rows

    @cython.locals(to=ArrayView, source=ArrayView)
    cpdef list spans(self)
    cpdef list host_uses(self)
    cpdef tuple producers(self)
    @cython.locals(to=ArrayView, source=ArrayView)
    cpdef tuple traffic(self)
    cpdef int weight(self)
    @cython.locals(to=ArrayView, source=ArrayView)
    cpdef list commands(self, locate, events, bint overlaps)

@cython.locals(step=CopyStep)
cpdef CopyStep checked_copy(name, ArrayView to, ArrayView source, place)
cdef bint _has_rows(ArrayView view)
cdef _check(name, ArrayView destination, ArrayView source)
cdef _plan_rows(CopyStep step, name, ArrayView to, ArrayView source, bint copies_rows)
