"""How a case is written, run and checked."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import gpusched

N = 256
"""The threads in a case's one block, unless it says otherwise."""

# `I` is the thread's index. `PUT(x)` fills the thread's row of `out`, one column at a time.
PRELUDE = """
#define I (blockIdx.x * blockDim.x + threadIdx.x)
#define ROW(columns) auto* row = out + I * (columns)
#define PUT(...) *row++ = (__VA_ARGS__)
#define FULL 0xffffffffu
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef long long i64; typedef unsigned long long u64;
"""

CASES = []


@dataclass(frozen=True)
class Out:
    """An argument that the kernel writes: what it should end as, and what it starts as."""

    expected: np.ndarray
    initial: np.ndarray | int = 0

    def fresh(self):
        return np.full(self.expected.shape, self.initial, self.expected.dtype)


def columns(dtype, *values):
    """The `Out` of a kernel that uses `PUT`. Integers wrap, as they do in C."""
    cast = [np.asarray(value).astype(dtype) for value in values]
    return Out(np.stack(np.broadcast_arrays(*cast), axis=1))


@dataclass(frozen=True)
class Case:
    """Integers must match exactly, and floats to `atol + rtol * abs(expected)`."""

    kernel: gpusched.Kernel
    make: Callable
    geometry: dict
    rtol: float
    atol: float

    def __str__(self):
        return self.make.__name__

    def arguments(self):
        with np.errstate(all="ignore"):
            return self.make(np.random.default_rng(zlib.crc32(str(self).encode())))

    async def run(self, sched):
        """Launch the kernel, and return the arrays that it wrote."""
        written = self.arguments()
        given = [x.fresh() if isinstance(x, Out) else x for x in written]
        await sched.launch(self.kernel, *given, **self.geometry)
        return [array for array, x in zip(given, written, strict=True) if isinstance(x, Out)]

    def check(self, results, against=None):
        """Compare what `run` returned with the reference, or with another backend's results."""
        if against is None:
            against = [x.expected for x in self.arguments() if isinstance(x, Out)]
        assert results
        for actual, expected in zip(results, against, strict=True):
            if expected.dtype.kind == "f":
                same = np.isclose(actual, expected, self.rtol, self.atol, equal_nan=True)
            else:
                same = actual == expected
            wrong = [tuple(index) for index in np.argwhere(~same).tolist()]
            assert not wrong, (
                f"{self}: {len(wrong)} differ, in columns {sorted({i[-1] for i in wrong})[:20]}: "
                + "; ".join(f"{i} is {actual[i]!r}, not {expected[i]!r}" for i in wrong[:6])
            )


def case(source, *, name=None, options=(), rtol=0.0, atol=0.0, grid=1, block=N, shared_bytes=0):
    """Decorate a function that makes the arguments. The kernel has the function's name."""

    def add(make):
        if source.lstrip().startswith(".version"):
            kernel = gpusched.Kernel.from_ptx(source, make.__name__)
        else:
            # The prelude's macros come after the headers, which have their own uses for `I`.
            lines = source.splitlines()
            includes = [line for line in lines if line.startswith("#include")]
            text = "\n".join([*includes, PRELUDE, *(x for x in lines if x not in includes)])
            kernel = gpusched.Kernel(text, name or make.__name__, options=options)
        geometry = {"grid": grid, "block": block, "shared_bytes": shared_bytes}
        CASES.append(Case(kernel, make, geometry, rtol, atol))
        return make

    return add


def random_bits(rng, dtype, count=N):
    """Integers of every magnitude, among them the extremes."""
    info = np.iinfo(dtype)
    values = rng.integers(info.min, info.max, count, dtype, endpoint=True)
    values >>= rng.integers(0, info.bits, count).astype(dtype) * (rng.random(count) < 0.5)
    extremes = np.array([0, 1, info.min, info.max, info.max - 1, info.max // 2 + 1], dtype)
    values[rng.choice(count, 4 * len(extremes), replace=False)] = np.tile(extremes, 4)
    return values


def normal(rng, *shape, dtype="float32"):
    return rng.standard_normal(shape or N).astype(dtype)


def each(function, *arrays):
    """Apply a function of Python numbers, whose integers never overflow, element by element."""
    return np.array(list(map(function, *(array.tolist() for array in arrays))), object)


def wrapped(values, dtype):
    """Python integers, wrapped to a NumPy type."""
    return (values % 2**64).astype("uint64").astype(dtype)
