cimport cython

from ..._triton.launching cimport Specializer, check_sizes, count_programs, specializer_of
from ..device.kernels cimport LoadedKernel
from .request cimport LaunchRequest, launch_request

@cython.locals(
    specializer=Specializer, loaded=LoadedKernel, args=tuple, programs=tuple, positions=list
)
cpdef LaunchRequest ordinary_launch(LaunchRequest request, dict kernels, place, memory)
