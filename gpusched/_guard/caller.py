"""What frameworks keep for each thread, and a submission must take from the thread that makes it.

That is usually this thread. But the event loop also submits for threads that wait in a
`BlockingScheduler`. Each of those notes its state first, and these functions then answer from that.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from contextvars import Context, ContextVar, copy_context
from typing import Any, NamedTuple, TypeVar

from .imported import loaded

T = TypeVar("T")

_AUTOCAST_DEVICES = ("cuda", "cpu")


class TorchModes(NamedTuple):
    """PyTorch's grad, inference and autocast modes. They can be compared and hashed."""

    is_grad: bool
    is_inference: bool
    autocasts: tuple[tuple[str, Any], ...]  # each type of device that has it on, and the dtype

    def call(self, function: Callable[..., T], args: Sequence[object]) -> T:
        """With these in force, on a thread that has none of its own."""
        torch = sys.modules["torch"]
        if not (self.is_inference or self.autocasts):  # as most are, and for a tenth of the cost
            was_grad = torch.is_grad_enabled()
            try:
                _set_grad(torch, self.is_grad)
                return function(*args)
            finally:
                _set_grad(torch, was_grad)
        with ExitStack() as modes:
            if self.is_inference:
                modes.enter_context(torch.inference_mode())
            modes.enter_context(torch.set_grad_enabled(self.is_grad))
            for device_type, dtype in self.autocasts:
                modes.enter_context(torch.autocast(device_type, dtype))
            return function(*args)


def _set_grad(torch: Any, is_grad: bool) -> None:
    if torch.is_grad_enabled() is not is_grad:
        torch.set_grad_enabled(is_grad)


class Caller:
    """One thread's state, noted on that thread. Only a call needs its modes and its context."""

    __slots__ = ("context", "cupy_stream", "is_foreign", "torch_modes", "torch_stream")

    def __init__(self, device: int, *, is_foreign: bool, for_call: bool) -> None:
        self.torch_stream = torch_stream(device)
        self.cupy_stream = cupy_stream(device)
        self.is_foreign = is_foreign  # whether its CUDA context is other than the primary one
        self.torch_modes = torch_modes() if for_call else None
        self.context = context() if for_call else Context()


ACTING_FOR: ContextVar[Caller | None] = ContextVar("gpusched caller", default=None)
"""Set in a task while it submits for another thread."""


def torch_stream(device: int) -> int | None:
    """The handle of PyTorch's current stream, or None if PyTorch has not begun to use CUDA."""
    if (caller := ACTING_FOR.get()) is not None:
        return caller.torch_stream
    is_initialized = loaded("torch.cuda", "is_initialized")
    if is_initialized is None or not is_initialized():
        return None
    return torch_stream_reader()(device)


def torch_stream_reader() -> Callable[[int], int]:
    """A function from a device to this thread's own stream, which PyTorch never destroys."""
    # The public way builds a Stream object. Triton and torch.compile use the private one too.
    raw: Callable[[int], int] | None = loaded("torch._C", "_cuda_getCurrentRawStream")
    return raw or (lambda device: int(loaded("torch.cuda", "current_stream")(device).cuda_stream))


def cupy_stream(device: int) -> Any:
    """CuPy's current stream, or None if CuPy has not been imported."""
    if (caller := ACTING_FOR.get()) is not None:
        return caller.cupy_stream
    current = loaded("cupy.cuda", "get_current_stream")
    return current and current(device)


def torch_modes() -> TorchModes | None:
    """None if PyTorch has not been imported."""
    if (caller := ACTING_FOR.get()) is not None:
        return caller.torch_modes
    if loaded("torch", "autocast") is None:
        return None
    torch = sys.modules["torch"]
    enabled = filter(torch.is_autocast_enabled, _AUTOCAST_DEVICES)
    autocasts = [(device_type, torch.get_autocast_dtype(device_type)) for device_type in enabled]
    return TorchModes(torch.is_grad_enabled(), torch.is_inference_mode_enabled(), tuple(autocasts))


def context() -> Context:
    """A copy of the caller's context variables."""
    caller = ACTING_FOR.get()
    return copy_context() if caller is None else caller.context.copy()


class CallerReader:
    """The same answers in a tenth of the time, for code that asks on every request."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._acting_for = ACTING_FOR.get
        self._modules = sys.modules
        self._torch_stream: Callable[[int], int] | None = None
        self._cupy_stream: Callable[[int], Any] | None = None
        self._is_grad: Any = None
        self._is_inference: Any = None
        self._is_autocast: Any = None
        self._modes: TorchModes | None = None  # the last that had no autocast

    def torch_modes(self) -> TorchModes | None:
        if self._acting_for() is not None:
            return torch_modes()
        modes = self._modes
        if (
            modes is not None
            and self._is_grad() is modes[0]
            and self._is_inference() is modes[1]
            and not self._is_autocast()
        ):
            return modes
        modes = torch_modes() if "torch" in self._modules else None
        if modes is not None and not modes.autocasts:
            self._is_grad = loaded("torch", "is_grad_enabled")
            self._is_inference = loaded("torch", "is_inference_mode_enabled")
            self._is_autocast = loaded("torch._C", "_is_any_autocast_enabled")
            self._modes = modes
        return modes

    def torch_stream(self) -> int | None:
        if self._acting_for() is not None:
            return torch_stream(self._device)
        if self._torch_stream is None:
            if "torch" not in self._modules or torch_stream(self._device) is None:
                return None
            self._torch_stream = torch_stream_reader()
        return self._torch_stream(self._device)

    def cupy_stream(self) -> Any:
        if self._acting_for() is not None:
            return cupy_stream(self._device)
        if self._cupy_stream is None and "cupy" in self._modules:
            self._cupy_stream = loaded("cupy.cuda", "get_current_stream")
        return None if self._cupy_stream is None else self._cupy_stream(self._device)
