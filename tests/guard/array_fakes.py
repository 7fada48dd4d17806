"""A device, and CuPy and PyTorch arrays on it, with no GPU behind any of them."""

import math
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from gpusched import ArgumentError, MemoryKind, PointerInfo
from gpusched._describe.parameters import CType, Parameter, lay_out
from gpusched._describe.signature import parse_signature
from gpusched._guard.arrays import Place, SchedulerArray, Usage, device_view
from gpusched._guard.binding import Binder
from gpusched._guard.owned import OwnedMemory

REGION = 1 << 32
DEVICE, OTHER_DEVICE, MANAGED, PINNED, UNMAPPED = (n * REGION for n in range(1, 6))
PINNED_ON_DEVICE = 9 * REGION
CAPTURING = 0xCA70


def pointer_info(address):
    return {
        DEVICE: PointerInfo(MemoryKind.DEVICE, 0, address),
        OTHER_DEVICE: PointerInfo(MemoryKind.DEVICE, 1, address),
        MANAGED: PointerInfo(MemoryKind.MANAGED, 1, address, address),
        PINNED: PointerInfo(MemoryKind.HOST, 0, address - PINNED + PINNED_ON_DEVICE, address),
        UNMAPPED: PointerInfo(MemoryKind.HOST, 0, None, address),
    }.get(address - address % REGION, PointerInfo(MemoryKind.UNREGISTERED))


def is_capturing(stream):
    assert stream > 2, "asking about the default stream would break another thread's capture"
    return stream == CAPTURING


GPU = Place(0, True, "fake", pointer_info, is_capturing)
CPU = Place(0, False, "cpu", pointer_info, is_capturing)


def binder(*parameters, place=GPU):
    """A binder for one signature, or for the given CTypes."""
    if isinstance(parameters[0], str):
        return Binder("k", parse_signature(parameters[0]), place)
    return Binder("k", tuple(map(Parameter, parameters, lay_out(parameters))), place)


def bind(parameter, *args, place=GPU):
    """Bind twice, since a binder has learnt shortcuts by the second time."""
    target = binder(parameter, place=place)
    first, second = target.bind(args), target.bind(args)
    assert summary(first) == summary(second)
    return second


def refusal(parameter, *args, place=GPU):
    with pytest.raises(ArgumentError) as caught:
        binder(parameter, place=place).bind(args)
    return caught.value


def as_tuples(spans):
    return [(span.start, span.end, span.access, span.owner) for span in spans]


def summary(bound):
    return (
        bound.arguments,
        [span[:3] for span in as_tuples(bound.spans)],
        sorted(handle for handle, _ in bound.producers),
        [(host.offset, host.access, host.view.shape) for host in bound.staged],
    )


def sized(kind, size, name="T"):
    return CType(name, kind, size, math.gcd(size, 8))


class Interface:
    """Nothing but the CUDA array interface."""

    def __init__(self, shape=(8,), typestr="<f4", address=DEVICE, read_only=False, **rest):
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": typestr,
            "data": (address, read_only),
            **rest,
        }


class Block(OwnedMemory):
    was_closed = is_freed = False

    def __init__(self):
        self.released, self.producer = False, None

    def is_held_by_this_call(self):
        return False


class OwnArray(SchedulerArray):
    def __init__(self, shape=(8,), dtype="f4", address=DEVICE, place=GPU):
        self._view = device_view(address, shape, np.dtype(dtype), Block())
        self._place = place


class PooledMemory:
    __slots__ = ("__dict__",)  # like CuPy's, it allows no weak reference


class CupyArray:
    """Has the layout of a NumPy array, at a made-up address."""

    def __init__(self, like=None, address=DEVICE, device=0, memory=None):
        like = np.empty(8, "f4") if like is None else like
        self.data = SimpleNamespace(ptr=address, device_id=device, mem=memory or PooledMemory())
        self.shape, self.strides, self.dtype = like.shape, like.strides, like.dtype
        self.size = like.size
        self.nbytes, self._c_contiguous = like.nbytes, like.flags.c_contiguous


@dataclass(frozen=True)
class TorchDtype:
    name: str
    itemsize: int

    @property
    def is_complex(self):
        return self.name.startswith("complex")

    def __str__(self):
        return f"torch.{self.name}"


class Storage:
    def __init__(self, address, size):
        self.data_ptr, self.nbytes = lambda: address, lambda: size


class CudaTensor:
    is_cuda, layout = True, "strided"
    is_cpu = is_nested = is_quantized = requires_grad = conj = neg = False
    room, offset = 1 << 20, 0

    def __init__(self, like=None, address=DEVICE, device=0, **overrides):
        like = np.empty(8, "f4") if like is None else like
        self.shape, self.nbytes = like.shape, like.nbytes
        self.dtype = TorchDtype(like.dtype.name, like.itemsize)
        self.__dict__.update(overrides)
        self._like, self._address, self._device = like, address, device
        self._storage = Storage(address and address - self.offset * like.itemsize, self.room)

    def data_ptr(self):
        return self._address

    def get_device(self):
        return self._device

    def untyped_storage(self):
        return self._storage

    def stride(self):
        return tuple(step // self._like.itemsize for step in self._like.strides)

    def is_contiguous(self):
        return self._like.flags.c_contiguous

    def is_conj(self):
        return self.conj and self.dtype.is_complex

    def is_neg(self):
        return self.neg


class CudaParameter(CudaTensor):
    requires_grad = True


def install_frameworks(monkeypatch):
    """Put the fakes where the guard looks, and return their current streams to be set."""
    written = []
    current = SimpleNamespace(cupy=0, torch=0, reads=0, written=written)

    def cupy_stream(device):
        current.reads += 1
        return SimpleNamespace(ptr=current.cupy)

    def torch_stream(device):
        current.reads += 1
        return current.torch

    for name, members in {
        "cupy": {"ndarray": CupyArray},
        "cupy.cuda": {"get_current_stream": cupy_stream},
        "torch": {"Tensor": CudaTensor, "strided": "strided"},
        "torch.cuda": {"is_initialized": lambda: True},
        "torch.nn": {"Parameter": CudaParameter},
        "torch._C": {
            "_cuda_getCurrentRawStream": torch_stream,
            "_increment_version": written.extend,
        },
        "torch.autograd.graph": {"increment_version": written.append},
    }.items():
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(**members))
    return current


def touched(objs, place, what):
    """The spans and producers of `touches=`."""
    usage = Usage()
    usage.touch(objs, place, what)
    return usage.spans, usage.producers
