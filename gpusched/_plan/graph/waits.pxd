# options: no_gc=True,freelist=256
cimport cython

@cython.final
cdef class Wait:
    cdef object stream
    cdef long long ticket
    cdef Wait next

@cython.locals(wait=Wait)
cpdef Wait with_wait(Wait first, stream, long long ticket)
