"""What a scheduler can say of itself, from any thread."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from time import perf_counter
from types import MappingProxyType

from .._describe.errors import DeviceStalled
from .._plan.fairness.accounts import Account
from .engine.engine import Engine
from .engine.ledger import Ledger
from .engine.op import CANCELLED, FAILED, INTERNAL, Op
from .memory.memory import Memory


@dataclass(frozen=True, kw_only=True, slots=True)
class TenantStatistics:
    """One tenant at one moment. Its sums run from when it was last idle, unless it is named."""

    queued: int
    in_flight: int
    done: int
    device_time: float  # seconds charged: time that overlapping work shares is divided
    queue_time: float  # seconds that its work waited in the queue, added up
    device_wait: float  # and after its hand-over


class ByTenant:
    """Apart from the fields, so that `dataclasses.asdict` gives plain numbers and names."""

    tenants: Mapping[Hashable, TenantStatistics] = MappingProxyType({})


@dataclass(frozen=True, kw_only=True)
class Statistics(ByTenant):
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
    accounts = engine.accounts.all()
    now = Statistics(
        waiting=engine.capacity.waiting,
        queued=engine.capacity.queued,
        in_flight=sum(account.in_flight for account in accounts),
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
    object.__setattr__(now, "tenants", _tenants(accounts))
    return now


def _tenants(accounts: list[Account]) -> dict[Hashable, TenantStatistics]:
    tenants = {}
    for account in accounts:
        if account.is_named or account.queued or account.in_flight:
            with suppress(Exception):  # its hash is the user's code, and may have come to raise
                tenants[account.tenant] = TenantStatistics(
                    queued=account.queued,
                    in_flight=account.in_flight,
                    done=account.done,
                    device_time=account.device_time,
                    queue_time=account.queue_time,
                    device_wait=account.device_wait,
                )
    return tenants


def in_flight(ledger: Ledger) -> list[Op]:
    """Users' ops that the pump has. Copying a dict is atomic, so any thread may ask."""
    ops = dict.fromkeys(ledger.flights.copy().values())  # one that is in pieces has several tickets
    return [op for op in ops if op.audience != INTERNAL]


def check_progress(ledger: Ledger, limit: float) -> None:
    oldest = next(iter(ledger.flights.copy().values()), None)
    if oldest is not None and (age := perf_counter() - ledger.oldest_flight_since) > limit:
        raise DeviceStalled(
            f"{oldest.name} has not finished after {age:.3g} s, and stalled_after is {limit:g}."
        )
