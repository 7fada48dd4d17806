cimport cython

from .._describe.spans cimport address_t

cdef object Marked
cdef dict _frameworks, _facts_by_dtype
cdef int _UNKNOWN, _NUMPY, _GPUSCHED, _CUPY, _TORCH

@cython.locals(framework=cython.int, address=address_t, facts=tuple)
cpdef str quick_fact(argument)
cdef str _integer_fact(value)
