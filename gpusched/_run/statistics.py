"""What a scheduler can say of itself, from any thread."""

from __future__ import annotations

from dataclasses import dataclass
from time import perf_counter

from .._describe.errors import DeviceStalled
from .engine.engine import Engine
from .engine.ledger import Ledger
from .engine.op import CANCELLED, FAILED, INTERNAL, Op
from .memory.memory import Memory


@dataclass(frozen=True, kw_only=True, slots=True)
class Statistics:
    """A scheduler at one moment. A transfer or a whole batch counts as one launch."""

    waiting: int  # callers waiting for room in the queue
    queued: int
    in_flight: int
    done: int
    failed: int
    cancelled: int
    timed_out: int  # in the queue or before it
    turned_away: int  # with QueueFull
    device_bytes: int  # in DeviceArrays and staging buffers
    pinned_bytes: int
    spare_device_bytes: int  # pooled for reuse
    spare_pinned_bytes: int
    pump: str


def gather(engine: Engine, memory: Memory, pump: str) -> Statistics:
    device, pinned, counts = memory.device, memory.pinned, engine.reporter.counts
    device.settle_accounts()
    pinned.settle_accounts()
    return Statistics(
        waiting=engine.capacity.waiting,
        queued=engine.capacity.queued,
        in_flight=sum(not op.is_settled() for op in in_flight(engine.ledger)),
        done=engine.ledger.done,
        failed=counts[FAILED],
        cancelled=counts[CANCELLED],
        timed_out=counts["timed_out"],
        turned_away=counts["turned_away"],
        device_bytes=device.used,
        pinned_bytes=pinned.used,
        spare_device_bytes=device.spare,
        spare_pinned_bytes=pinned.spare,
        pump=pump,
    )


def in_flight(ledger: Ledger) -> list[Op]:
    """Users' ops that the pump has. Copying a dict is atomic, so any thread may ask."""
    return [op for op in ledger.flights.copy().values() if op.audience != INTERNAL]


def check_progress(ledger: Ledger, limit: float) -> None:
    oldest = next(iter(ledger.flights.copy().values()), None)
    if oldest is not None and (age := perf_counter() - ledger.oldest_flight_since) > limit:
        raise DeviceStalled(
            f"{oldest.name} has not finished after {age:.3g} s, and stalled_after is {limit:g}."
        )
