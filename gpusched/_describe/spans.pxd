# options: no_gc=True,freelist=1024
cimport cython

ctypedef unsigned long long address_t

@cython.final
cdef class Span:
    cdef readonly address_t start, end
    cdef readonly int access
    cdef readonly object owner

@cython.locals(span=Span)
cpdef Span new_span(address_t start, address_t end, int access, owner)
