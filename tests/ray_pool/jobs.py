"""Kernels and jobs, in a module that workers can import."""

import os
import signal
import threading

import anyio

import gpusched
from gpusched.backend import Offer, hookimpl

MODULE = gpusched.Module(
    r"""
    struct Step { int by; float unused; };

    __global__ void saxpy(float a, const float* x, float* y, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] += a * x[i];
    }
    __global__ void poke_then_peek(int* poked, const int* peeked, int* seen) {
        *(volatile int*)poked = 7;
        *seen = *(const volatile int*)peeked;
    }
    __global__ void mix(int* a, int a_step, int* b, int b_step, int n) {
        for (int i = 0; i < n; i++) a[i * a_step] = 3 * a[i * a_step] + b[i * b_step];
    }
    __global__ void append_digit(long long* x, int digit) { *x = 10 * *x + digit; }
    __global__ void by_value(int* out, Step step, int2 pair) { *out = step.by + pair.x * pair.y; }
    __global__ void set_byte(void* bytes, int index) { ((char*)bytes)[index] = 1; }
    __global__ void crash(int* out, int* nowhere) { *out = 1; *nowhere = 1; }
    __global__ void spin(volatile int* flag) { while (!*flag) {} }
    """
)
saxpy = MODULE.kernel("saxpy")
poke_then_peek = MODULE.kernel("poke_then_peek").with_defaults(block=1)
mix = MODULE.kernel("mix").with_defaults(block=1)
append_digit = MODULE.kernel("append_digit").with_defaults(block=1)
by_value = MODULE.kernel("by_value").with_defaults(block=1)
set_byte = MODULE.kernel("set_byte").with_defaults(block=1)
crash = MODULE.kernel("crash").with_defaults(block=1)
spin = MODULE.kernel("spin").with_defaults(block=1)

PATIENCE = 90


async def until(condition):
    with anyio.fail_after(PATIENCE):
        while not condition():  # noqa: ASYNC110 - it waits for other processes
            await anyio.sleep(0.01)


async def pid(sched):
    return os.getpid()


async def hold(sched, folder):
    """Leave a file named for this process, and keep the place until told to go."""
    (folder / f"{os.getpid()}.{os.urandom(4).hex()}.held").touch()
    try:
        await until((folder / "go").exists)
    except anyio.get_cancelled_exc_class():
        (folder / "cancelled").touch()
        raise
    return os.getpid()


def holders(folder):
    return sorted(int(file.name.partition(".")[0]) for file in folder.glob("*.held"))


async def note(sched, file, text):
    with open(file, "a") as notes:  # noqa: ASYNC230
        notes.write(text)


async def die(sched):
    os.kill(os.getpid(), signal.SIGKILL)


async def die_once(sched, file):
    await note(sched, file, "x")
    if file.read_text() == "x":
        await die(sched)
    return "survived"


class Refused(Exception):
    pass


class NeedsTwo(Exception):
    """It can be pickled, but not unpickled."""

    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


async def fail(sched, kind, *args):
    raise kind(*args)


async def fail_with_a_lock(sched):
    raise Refused("locked", threading.Lock())


class Gated:
    """A plugin whose backend is `cpu` unless a file named `shut` exists. It counts the starts."""

    def __init__(self, folder):
        self._folder = folder

    @hookimpl
    def gpusched_offer_backends(self):
        return [Offer(name="gated", create=self._create, api_version=1, capabilities=frozenset())]

    def _create(self):
        from gpusched_cpu import CpuBackend

        with open(self._folder / "starts", "a") as starts:
            starts.write("x")
        if (self._folder / "shut").exists():
            raise gpusched.BackendUnavailable("the GPU has fallen off the bus.")
        return CpuBackend()
