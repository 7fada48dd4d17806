cimport cython

cdef object _DONE

@cython.final
cdef class Histogram:
    cdef readonly double[22] row
    cdef double[20] _bounds

    @cython.locals(index=Py_ssize_t, beyond=Py_ssize_t)
    cdef observe(self, double seconds)

@cython.final
cdef class TenantTally:
    cdef readonly double[7] row

    @cython.locals(column=Py_ssize_t)
    cdef add(self, outcome, double charged, double in_queue, double on_device)

@cython.final
cdef class Tallies:
    cdef dict _series, _by_priority, _by_name, _by_tenant
    cdef object _priority_label, _kernel_label, _tenant_label

    @cython.locals(
        first=Histogram, second=Histogram, admitted_at=double, left_queue_at=double, is_timeout=bint
    )
    cpdef add(self, launch)
    @cython.locals(histogram=Histogram, charged=double, on_device=double)
    cdef _add_batch(self, launch)
    @cython.locals(tally=TenantTally, is_plain=bint)
    cdef TenantTally _tenant(self, tenant)
