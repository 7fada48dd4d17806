cimport cython

from ..._triton.launching cimport check_sizes, count_programs, specialize
from ..device.kernels cimport LoadedKernel
from .request cimport LaunchRequest

@cython.locals(loaded=LoadedKernel, args=tuple, programs=tuple, passed=list)
cpdef LaunchRequest ordinary_launch(LaunchRequest request, dict kernels, place, memory)
