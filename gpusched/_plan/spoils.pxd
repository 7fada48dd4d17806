cdef class Spoils:
    cdef object _spoils, _longest
    cdef public long long count, prune_at
