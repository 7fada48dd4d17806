"""What observers are told of an op."""

from __future__ import annotations

from typing import Any

from ..._plan.dispatch.streams import Stream
from ...backend import LaunchRecord
from .op import Op

# A frozen dataclass takes as long to make as the rest of a launch. This has its layout, can be
# filled in directly, and then becomes one.
_Draft: Any = type("_Draft", (), {"__slots__": LaunchRecord.__slots__})


def record_of(op: Op, stream: Stream | None, follows: tuple[int, ...]) -> LaunchRecord:
    record = _Draft()
    record.id = op.serial
    record.name = op.name
    record.state = op.state
    record.priority = op.priority
    record.tenant = op.tenant
    record.admitted_at = op.queued_at
    record.handed_over_at = op.handed_at if op.handed_at else None
    record.finished_at = op.settled_at if op.settled_at else None
    record.stream = None if stream is None else stream.index
    record.follows = follows
    record.device_start, record.device_time = op.device_span or (None, None)
    record.device_wait = op.device_wait if op.device_wait >= 0 else None
    record.charged_time = op.charged if op.charged >= 0 else None
    record.row_tenants, record.row_waits, record.padding = op.merged or ((), (), 0)
    record.error = None if op.failure is None else op.failure.error
    record.__class__ = LaunchRecord
    return record  # type: ignore[no-any-return]
