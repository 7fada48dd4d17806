"""Fault injection around a backend that really runs kernels."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from .._describe.image import Image
from .._describe.info import DeviceInfo, PointerInfo
from .._run.plugins.choice import Plugins, check_backend
from ..backend import Backend, LaunchSpec
from ._injection import Injection


class FaultyBackend(Injection, Backend):
    """Another backend, given by name or as an instance, that fails when a test says so.

    It is driven by the core's threaded pump, since a backend's own pump would bypass it.
    """

    def __init__(self, backend: str | Backend = "cpu") -> None:
        super().__init__()
        check_backend(backend)
        if not isinstance(backend, Backend):
            backend = Plugins().choose(backend, frozenset())
        self._inner = backend
        self.name = backend.name
        self.capabilities = backend.capabilities
        self.exact_allocations = backend.exact_allocations
        self.runs_in_real_time = backend.runs_in_real_time

    @property
    def fault_domain(self) -> Hashable:  # type: ignore[override]
        """An injected fault has harmed no device, so it must not break later tests."""
        return self._inner.fault_domain if self._fault is None else None

    def _before(self, method: str) -> Backend:
        self._enter(method)
        return self._inner

    def devices(self) -> Sequence[DeviceInfo]:
        return self._before("devices").devices()

    def open(self, device: int) -> DeviceInfo:
        return self._before("open").open(device)

    def attached(self) -> AbstractContextManager[object]:
        return self._inner.attached()

    def check_device(self) -> None:
        self._inner.check_device()

    def abort(self) -> bool:
        return self._before("abort").abort()

    def close(self) -> None:
        self._before("close").close()

    def load_module(self, image: Image) -> tuple[Any, str]:
        return self._before("load_module").load_module(image)

    def unload_module(self, module: Any) -> None:
        self._before("unload_module").unload_module(module)

    def find_function(self, module: Any, symbol: str) -> tuple[Any, Mapping[str, int]]:
        return self._before("find_function").find_function(module, symbol)

    def find_variable(self, module: Any, symbol: str) -> tuple[int, int]:
        return self._before("find_variable").find_variable(module, symbol)

    def prepare(self, function: Any, spec: LaunchSpec) -> Any:
        return self._before("prepare").prepare(function, spec)

    def active_clusters(self, function: Any, spec: LaunchSpec) -> int | None:
        return self._before("active_clusters").active_clusters(function, spec)

    def allocate(self, nbytes: int, *, host: bool = False) -> int:
        return self._before("allocate").allocate(nbytes, host=host)

    def free(self, address: int, *, host: bool = False) -> None:
        self._before("free").free(address, host=host)

    def pointer_info(self, address: int) -> PointerInfo:
        return self._before("pointer_info").pointer_info(address)

    def is_pinned(self, address: int, nbytes: int) -> bool:
        return self._inner.is_pinned(address, nbytes)

    def create_stream(self, priority: int = 0, sync_policy: str | None = None) -> int:
        return self._before("create_stream").create_stream(priority, sync_policy)

    def partition(self, multiprocessors: Sequence[int]) -> Sequence[int]:
        return self._before("partition").partition(multiprocessors)

    def create_partition_stream(
        self, partition: int, priority: int = 0, sync_policy: str | None = None
    ) -> int:
        inner = self._before("create_partition_stream")
        return inner.create_partition_stream(partition, priority, sync_policy)

    def destroy_stream(self, stream: int) -> None:
        self._before("destroy_stream").destroy_stream(stream)

    def create_event(self, *, timing: bool = False) -> int:
        return self._before("create_event").create_event(timing=timing)

    def destroy_event(self, event: int) -> None:
        self._before("destroy_event").destroy_event(event)

    def is_capturing(self, stream: int) -> bool:
        return self._before("is_capturing").is_capturing(stream)

    def is_foreign(self, stream: int) -> bool:
        return self._inner.is_foreign(stream)

    def encode_tensor_map(self, data_type: int, address: int, *tiling: Any) -> bytes:
        return self._inner.encode_tensor_map(data_type, address, *tiling)

    def launch(self, stream: int, plan: Any, arguments: bytes) -> None:
        self._before_work("launch").launch(stream, plan, arguments)

    def copy(self, stream: int, destination: int, source: int, nbytes: int) -> None:
        self._before_work("copy").copy(stream, destination, source, nbytes)

    def copy_rows(self, stream: int, *rows: int) -> None:
        self._before_work("copy").copy_rows(stream, *rows)

    def zero(self, stream: int, address: int, nbytes: int) -> None:
        self._before_work("zero").zero(stream, address, nbytes)

    def record(self, stream: int, event: int) -> None:
        self._before("record").record(stream, event)

    def wait(self, stream: int, event: int) -> None:
        self._before("wait").wait(stream, event)

    def query(self, event: int) -> bool:
        return self._before_work("query").query(event)

    def elapsed(self, start: int, end: int) -> float:
        return self._before("elapsed").elapsed(start, end)

    def _before_work(self, method: str) -> Backend:
        self._enter(method)
        self._check_fault()
        return self._inner
