cimport cython

@cython.final
cdef class CallerReader:
    cdef object _device, _acting_for, _torch_stream, _cupy_stream
    cdef object _is_grad, _is_inference, _is_autocast, _modes
    cdef dict _modules

    cpdef torch_modes(self)
    cpdef torch_stream(self)
    cpdef cupy_stream(self)
