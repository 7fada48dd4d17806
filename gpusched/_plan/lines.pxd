# options: no_gc=True
cimport cython

@cython.final
cdef class Link:
    cdef readonly object item, line
    cdef readonly Link ahead, behind

cdef class Line:
    cdef Link first, last

    @cython.locals(link=Link)
    cdef Link add(self, item, bint at_front)
    cdef remove(self, Link link)
    cdef send_to_back(self, Link link)
    cpdef front(self)
    cpdef clear(self)
    cdef _join(self, Link ahead, Link link, Link behind)
    cdef _pair(self, Link ahead, Link behind)

@cython.locals(index=Py_ssize_t)
cpdef remove_from(list items, item)
