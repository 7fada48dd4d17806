"""The `driver` backend: cuda-python in the device's primary context, with a native pump."""

from __future__ import annotations

import ctypes
import sys
from typing import Literal

from gpusched import BackendUnavailable
from gpusched.backend import Backend, Capability, NoDriver, Offer, hookimpl

__all__ = ["create_backend"]


def create_backend(
    *, pump: Literal["native", "threaded"] | None = None, folding: bool = True
) -> Backend:
    """Make a `driver` backend, to pass to `Scheduler`.

    `pump` defaults to the native one where it was built. `folding` lets that pump replay runs of
    short launches as CUDA graphs.
    """
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        if not str(error).startswith("libcuda.so.1: cannot open") and sys.platform == "linux":
            raise BackendUnavailable(
                f"the NVIDIA driver is installed but did not load: {error}. Install it again."
            ) from error
        raise NoDriver(
            "there is no NVIDIA driver (libcuda.so.1 did not load). Install one from "
            "nvidia.com/drivers or, in a container, run with `--gpus all`."
        ) from error
    if not hasattr(library, "cuGetProcAddress_v2"):  # cuda-bindings cannot even load it
        library.cuDriverGetVersion(ctypes.byref(version := ctypes.c_int()))
        major, minor = divmod(version.value // 10, 100)
        raise BackendUnavailable(
            f"the NVIDIA driver supports CUDA {major}.{minor}, and gpusched needs 12.0. "
            "Upgrade the driver."
        )
    try:
        import cuda.bindings.driver  # noqa: F401
    except ImportError as error:
        raise BackendUnavailable(
            'cuda-bindings is not installed. In a gpusched checkout, run `pip install ".[cu13]"`, '
            'or ".[cu12]" for a CUDA 12 driver.'
        ) from error

    from ._backend import DriverBackend

    return DriverBackend(pump, folding)


@hookimpl
def gpusched_offer_backends() -> list[Offer]:
    return [
        Offer(
            name="driver", create=create_backend, api_version=1, capabilities=frozenset(Capability)
        )
    ]
