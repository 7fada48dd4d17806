# options: no_gc=True
cimport cython

from ..._describe.spans cimport address_t
from .node cimport Node, join

cdef int ACCUMULATE, READ
cdef Py_ssize_t FEW_SHARERS, PAGE
cdef address_t RECENT

@cython.final
cdef class Segment:
    cdef address_t start, end
    cdef Node last, sharer
    cdef list _earlier
    cdef int access, _tidy_at

    cdef bint has_sharers(self)
    cdef list sharers(self)
    cdef bint has_writer(self)
    cdef bint is_idle(self)
    cdef use(self, Node node, int access)
    cdef _take(self, Node node)
    @cython.locals(other=Node)
    cdef share(self, Node node)

@cython.locals(segment=Segment)
cpdef Segment new_segment(address_t start, address_t end, Node last, int access)

@cython.final
cdef class SegmentMap:
    cdef Py_ssize_t count
    cdef list _pages, _recent

    @cython.locals(segment=Segment, is_match=bint)
    cdef Segment recall(self, address_t start, address_t end)
    cdef remember(self, Segment segment)
    @cython.locals(segment=Segment)
    cdef list overlapping(self, address_t start, address_t end)
    @cython.locals(page=list, number=Py_ssize_t)
    cdef insert(self, Segment segment)
    @cython.locals(page=list, number=Py_ssize_t)
    cdef remove(self, Segment segment)
    cdef list everything(self)
    @cython.locals(segment=Segment)
    cdef clear(self)
    @cython.locals(segment=Segment, first=Py_ssize_t)
    cdef drop_idle(self)
    @cython.locals(page=list, count=Py_ssize_t)
    cdef Segment last_before(self, address_t address)
    @cython.locals(page=list, first=Segment, low=Py_ssize_t, middle=Py_ssize_t, high=Py_ssize_t)
    cdef Py_ssize_t _page_before(self, address_t address)

@cython.locals(segment=Segment, low=Py_ssize_t, middle=Py_ssize_t, high=Py_ssize_t)
cdef Py_ssize_t _count_before(list page, address_t address)
