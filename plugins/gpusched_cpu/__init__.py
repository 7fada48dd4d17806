"""The `cpu` backend: CUDA kernels on a machine with no GPU. See docs/cpu-backend.md."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusched import BackendUnavailable
from gpusched.backend import Capability, Offer, hookimpl

if TYPE_CHECKING:
    from ._backend import CpuBackend

__all__ = ["CpuBackend"]

_CAPABILITIES = frozenset({Capability.TIMING})


@hookimpl
def gpusched_offer_backends() -> list[Offer]:
    return [Offer(name="cpu", create=lambda: _load()(), api_version=1, capabilities=_CAPABILITIES)]


def _load() -> type[CpuBackend]:
    """Import LLVM only on demand: every scheduler imports this module, whatever its backend."""
    try:
        import llvmlite.binding  # noqa: F401
    except (ImportError, OSError) as error:
        raise BackendUnavailable(
            f"The cpu backend needs llvmlite ({error}). Run `pip install llvmlite`, which suits "
            'any CUDA. With no CUDA extra yet, `pip install ".[cpu]"` in a gpusched checkout '
            "brings a compiler too."
        ) from error
    from ._backend import CpuBackend

    return CpuBackend


def __getattr__(name: str) -> type[CpuBackend]:
    if name == "CpuBackend":
        return _load()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
