cdef class OwnedMemory:
    cdef public bint released
    cdef public object producer
