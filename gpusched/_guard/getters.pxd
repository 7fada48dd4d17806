cimport cython

cdef extern from *:
    """
    #define get_in_c(descriptor, instance) \
      Py_TYPE(descriptor)->tp_descr_get(descriptor, instance, NULL)
    """
    object get_in_c(descriptor, instance)

@cython.final
cdef class Getter:
    cdef object _descriptor, _name

    cpdef of(self, instance)
