"""Launches for the observers to watch."""

from gpusched import Batch, Scheduler
from gpusched.backend import Capability
from gpusched.testing import ScriptedBackend, stub_kernel

ONE = {"grid": 1, "block": 1}
AWKWARD_NAME = 'a "b"} 1\n# c\\ é \udc80 </script>'

idle = stub_kernel("idle")
produce = stub_kernel("produce", "float* out")
combine = stub_kernel("combine", "const float* a, const float* b, float* out")


def scripted(observer, **settings):
    backend = ScriptedBackend(capabilities=[Capability.TIMING])
    return backend, Scheduler(backend, plugins=[observer], **settings)


def named(name):
    return Batch(name).launch(idle, **ONE)
