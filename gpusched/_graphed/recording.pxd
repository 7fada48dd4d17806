cimport cython

from .results cimport Fresh, Results

cdef object COPY, GRAPH

@cython.final
cdef class Instance:
    cdef readonly list inputs, outputs, holds
    cdef readonly object graph, stream, nbytes, last_stream
    cdef readonly long long ticket

    cpdef waits_for(self, stream, waits)
    cpdef begin(self, ticket, stream)
    cpdef end(self, ticket)

@cython.final
cdef class Recording:
    cdef readonly list instances, counted_writes
    cdef readonly dict spares
    cdef readonly Results results
    cdef readonly object is_random, nbytes, serial
    cdef list _copies_in, _copies_back, _copies_out
    cdef object __weakref__

    @cython.locals(best=Instance, instance=Instance)
    cpdef Instance next_instance(self)
    @cython.locals(commands=list, inputs=list, addresses=list, number=Py_ssize_t)
    cpdef list commands(self, Instance instance, list starts, Fresh fresh)
    cpdef result(self, leaves, Fresh fresh)
