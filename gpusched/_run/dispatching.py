"""Choosing how a device is shared: by time where that is measured, and otherwise by count."""

from __future__ import annotations

import itertools

from .._plan.dispatch.counted import CountedDispatcher
from .._plan.dispatch.dispatcher import Dispatcher
from .._plan.fairness.accounts import Accounts
from .._plan.fairness.shares import Shares
from .._plan.fairness.turns import Turns
from .._plan.graph.graph import Graph
from .._plan.timing.dispatcher import TimedDispatcher
from .._plan.timing.parts import FIRST_PARTITION, SHARED
from ..backend import Capability
from ..backend._pump import MeasuringPump
from .aio.loops import Loop
from .device.layout import hardware_queues
from .device.opening import OpenDevice
from .engine.timekeeper import Timekeeper
from .settings import Settings
from .work.forecasts import Forecasts

NO_LIMIT = 1 << 20


def open_accounts(settings: Settings) -> Accounts:
    accounts, partitions = Accounts(), itertools.count(FIRST_PARTITION)
    for tenant, share in settings.tenants.items():
        accounts.name(tenant, share.weight, next(partitions) if share.multiprocessors else SHARED)
    return accounts


def dispatcher_for(
    device: OpenDevice, graph: Graph, accounts: Accounts, loop: Loop, settings: Settings
) -> tuple[Dispatcher, Timekeeper | None]:
    if not device.is_timed:
        is_weighted = any(share.weight != 1 for share in settings.tenants.values())
        turns = Shares(accounts, True) if is_weighted else Turns()
        streams = device.layouts[SHARED].streams
        return CountedDispatcher(graph, turns, streams, settings.max_in_flight), None

    is_gpu = Capability.GPU in device.chosen.backend.capabilities
    queues = hardware_queues() if is_gpu else NO_LIMIT
    dispatcher = TimedDispatcher(
        graph, accounts, device.layouts, settings.max_in_flight, queues, settings.timing
    )
    *own, shared = device.sizes
    assert isinstance(device.pump, MeasuringPump)
    forecasts = Forecasts([shared] * FIRST_PARTITION + own)
    return dispatcher, Timekeeper(dispatcher, forecasts, device.pump, loop)
