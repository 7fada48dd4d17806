"""The `cupy` backend: CuPy's RawKernel, streams, events and memory pool."""

from __future__ import annotations

import ctypes
from importlib import import_module
from importlib.util import find_spec

from gpusched import BackendUnavailable
from gpusched.backend import Backend, Capability, NoDriver, Offer, hookimpl

__all__ = ["create_backend"]

_CAPABILITIES = frozenset(
    {Capability.GPU, Capability.CUBIN, Capability.TIMING, Capability.COOPERATIVE}
)
_OLDEST_CUPY = 14  # before it, CPointer passes the address of its Python argument
_INSTALL = (
    'In a gpusched checkout, run `pip install ".[cupy-cu13]"`, or ".[cupy-cu12]" for a CUDA 12 '
    "driver."
)


def create_backend() -> Backend:
    """Make a `cupy` backend, to pass to `Scheduler`."""
    # Importing CuPy takes about a second, so whatever can be known without it comes first.
    missing = "" if find_spec("cupy") else f"CuPy is not installed. {_INSTALL}"
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        reason = f"there is no NVIDIA driver (libcuda.so.1 did not load). {missing}"
        raise NoDriver(reason.rstrip()) from error
    if missing:
        raise BackendUnavailable(missing)

    try:
        import_module("cuda.bindings.driver")
        version = import_module("cupy").__version__
    except ImportError as error:
        raise BackendUnavailable(
            f"CuPy or cuda-bindings did not import: {error}. {_INSTALL}"
        ) from error
    if int(version.partition(".")[0]) < _OLDEST_CUPY:
        raise BackendUnavailable(f"it needs CuPy {_OLDEST_CUPY}, but found {version}. {_INSTALL}")

    from ._backend import CupyBackend

    return CupyBackend()


@hookimpl
def gpusched_offer_backends() -> list[Offer]:
    return [Offer(name="cupy", create=create_backend, api_version=1, capabilities=_CAPABILITIES)]
