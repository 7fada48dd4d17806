"""A backend that leaves everything to another."""

from collections.abc import Callable
from typing import Any

from gpusched.backend import Backend


def forward(name: str) -> Callable[..., Any]:
    def method(self: "Forwarding", *arguments: Any, **options: Any) -> Any:
        return getattr(self.inner, name)(*arguments, **options)

    return method


class Forwarding(Backend):
    def __init__(self, inner: Backend) -> None:
        self.inner = inner
        self.capabilities = inner.capabilities

    devices = forward("devices")
    open = forward("open")
    attached = forward("attached")
    check_device = forward("check_device")
    abort = forward("abort")
    close = forward("close")

    load_module = forward("load_module")
    unload_module = forward("unload_module")
    find_function = forward("find_function")
    find_variable = forward("find_variable")
    prepare = forward("prepare")
    active_clusters = forward("active_clusters")

    allocate = forward("allocate")
    free = forward("free")
    pointer_info = forward("pointer_info")
    is_pinned = forward("is_pinned")
    encode_tensor_map = forward("encode_tensor_map")

    create_stream = forward("create_stream")
    partition = forward("partition")
    create_partition_stream = forward("create_partition_stream")
    destroy_stream = forward("destroy_stream")
    create_event = forward("create_event")
    destroy_event = forward("destroy_event")
    is_capturing = forward("is_capturing")
    is_foreign = forward("is_foreign")

    launch = forward("launch")
    copy = forward("copy")
    copy_rows = forward("copy_rows")
    zero = forward("zero")
    record = forward("record")
    wait = forward("wait")
    query = forward("query")
    elapsed = forward("elapsed")
    create_pump = forward("create_pump")
