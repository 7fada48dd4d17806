cdef class Spoils:
    cdef object _by_size
    cdef public long long count
    cdef long long _prune_at
