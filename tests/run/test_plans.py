"""Sizes that a scheduler remembers, or works out from others, are those of the validator."""

import random

import pytest

from gpusched import LaunchAttributes, ValidationError
from gpusched._guard.geometry import resolve_geometry
from gpusched.backend import Capability
from gpusched.testing import stub_kernel
from gpusched.validation import validate_launch
from run.support import Device

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]

idle = stub_kernel("idle")
ATTRIBUTES = [None, None, LaunchAttributes().cooperative(), LaunchAttributes().cluster(2)]


def random_sizes(chance):
    near_a_step = chance.choice([32, 256, 1024, 1 << 31]) * chance.randrange(4)
    size = chance.choice([near_a_step + chance.randint(-2, 2), chance.randrange(3000), 1 << 41])
    return {
        chance.choice(["grid", "total_threads", "total_threads"]): size,
        "block": chance.choice([None, 32, 96, (16, 2), 2048]),
        "shared_bytes": chance.choice([0, 0, 40_000]),
        "attrs": chance.choice(ATTRIBUTES),
    }


async def test_any_sequence_of_sizes_gets_the_validators_answers(open_scheduler):
    device, chance = Device(capabilities=list(Capability)), random.Random(0)
    sched = await open_scheduler(device)
    info, ran = await sched.load(idle), 0
    for sizes in (random_sizes(chance) for _ in range(1500)):
        try:
            if config := resolve_geometry(info, sched.device_info, **sizes):
                validate_launch(config, info, sched.device_info)
        except ValidationError as expected:
            with pytest.raises(ValidationError) as caught:
                await sched.launch(idle, **sizes)
            assert str(caught.value) == str(expected)
            continue
        device.issued.clear()
        await sched.launch(idle, **sizes)
        geometries = [(work.spec.grid, work.spec.block) for work in device.issued]
        assert geometries == ([(config.grid, config.block)] if config else []), sizes
        ran += len(geometries)
    assert ran > 300


async def test_totals_that_round_to_one_grid_share_its_plan(sched, device):
    for total in range(1, 257):
        await sched.launch(idle, total_threads=total, block=64)
    assert device.calls["prepare"] == 4
