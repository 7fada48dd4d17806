cimport cython

cdef double UNKNOWN, BRIEF, NARROW
cdef long long UNTIMED_RUNS, MEMORY, ENOUGH_VARIANTS, MOST_VARIANTS

@cython.final
cdef class Footprint:
    cdef public long long part
    cdef public double width, scale, copying
    cdef public bint is_opaque

@cython.final
cdef class Estimate:
    cdef public Footprint footprint
    cdef public Estimate family
    cdef public bint is_shared, is_known, is_brief
    cdef public long long untimed, samples
    cdef public double low, expected, high, width

    cdef _reset(self)
    @cython.locals(family=Estimate, scale=double)
    cpdef refresh(self)
    cpdef bint is_due(self)
    @cython.locals(step=double)
    cpdef learn(self, double seconds)
    cpdef forget(self)
    cdef _set(self, double low, double expected, double high)

@cython.final
cdef class Estimates:
    cdef Estimate _any
    cdef dict _variants

    @cython.locals(estimate=Estimate)
    cpdef Estimate find(self, variant)
