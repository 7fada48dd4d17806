"""Streams and events: what must wait, what must not, and when work counts as finished."""

from __future__ import annotations

import random
import time

import anyio
import numpy as np

from ... import Scheduler
from . import kernels, scheduled
from .kernels import mixed
from .rig import A_WHILE, WORDS, Factory, Rig, create, eventually, noise, view


class OrderingTests:
    def test_a_stream_runs_every_kind_of_work_in_order(self, rig: Rig) -> None:
        backend, stream = rig.backend, rig.first
        target, source = rig.upload(noise(1)), rig.pinned(noise(2))
        landing = rig.pinned(noise(3))
        with rig.blocked(stream):
            rig.mix(stream, target, target, 1)
            backend.copy(stream, target, source, 400)
            rig.mix(stream, target, target, 2)
            backend.zero(stream, target + 200, 400)
            rig.mix(stream, target, target, 3)
            backend.copy(stream, landing, target, 4 * WORDS)
            time.sleep(A_WHILE)
            assert np.array_equal(view(landing, WORDS), noise(3)), "A copy overtook a kernel."
        rig.finish(stream)

        expected = mixed(noise(1), noise(1), 1)
        expected[:100] = noise(2)[:100]
        expected = mixed(expected, expected, 2)
        expected[50:150] = 0
        assert np.array_equal(view(landing, WORDS), mixed(expected, expected, 3))

    def test_queued_launches_of_one_plan_keep_their_own_arguments(self, rig: Rig) -> None:
        target, source, plan = rig.upload(noise(1)), rig.upload(noise(2)), rig.mix_plan()
        expected = noise(1)
        with rig.blocked(rig.first):
            for salt in range(40):
                rig.launch(rig.first, "mix", target, source, salt, WORDS, plan=plan)
                expected = mixed(expected, noise(2), salt)
        assert np.array_equal(rig.download(target), expected)

    def test_a_busy_stream_does_not_hold_up_the_others(self, rig: Rig) -> None:
        # Two streams may share one of a GPU's hardware queues, but all of these will not.
        others = [(rig.stream(), rig.event(), rig.upload(noise(1))) for _ in range(3)]
        with rig.blocked(rig.first):
            for stream, event, target in others:
                rig.mix(stream, target, target, 1)
                rig.backend.record(stream, event)
            eventually(
                lambda: any(rig.backend.query(event) for _, event, _ in others),
                "work on an independent stream",
            )

    def test_a_wait_holds_a_stream_for_another(self, rig: Rig) -> None:
        made, used = rig.upload(noise(1)), rig.pinned(noise(2))
        event = rig.event()
        with rig.blocked(rig.first):
            rig.mix(rig.first, made, made, 1)
            rig.backend.record(rig.first, event)
            rig.backend.wait(rig.second, event)
            rig.mix(rig.second, used, made, 2)
            time.sleep(A_WHILE)
            assert np.array_equal(view(used, WORDS), noise(2)), "The launch did not wait."
        rig.finish(rig.second)
        assert np.array_equal(view(used, WORDS), mixed(noise(2), mixed(noise(1), noise(1), 1), 2))

    def test_a_scheduler_holds_launches_for_their_producers(self, backend_factory: Factory) -> None:
        backend = create(backend_factory)

        async def body(sched: Scheduler) -> None:
            made, *users = [await sched.to_device(noise(seed)) for seed in range(4)]
            await (await scheduled.mix(sched, made, made, 0))
            async with scheduled.blocked(sched, backend) as gate:
                launches = [await scheduled.mix(sched, made, made, 1, after=gate)]
                launches += [await scheduled.mix(sched, user, made, 2) for user in users]
                await anyio.sleep(A_WHILE)
                early = [launch for launch in (gate, *launches) if launch.total_time is not None]
                assert not early, "These finished before the kernel that they wait for."

            source = mixed(noise(0), noise(0), 0)
            source = mixed(source, source, 1)
            for seed, user in enumerate(users, 1):
                assert np.array_equal(await sched.to_host(user), mixed(noise(seed), source, 2))

        scheduled.run_counted(backend, body)

    def test_a_random_program_gives_the_sequential_result(self, backend_factory: Factory) -> None:
        async def body(sched: Scheduler) -> None:
            chance = random.Random(0)
            expected = [noise(seed) for seed in range(6)]
            arrays = [await sched.to_device(values) for values in expected]
            await sched.load(kernels.MIX)
            for salt in range(300):
                target, source = chance.randrange(6), chance.randrange(6)
                priority = chance.randrange(2)
                await scheduled.mix(sched, arrays[target], arrays[source], salt, priority=priority)
                expected[target] = mixed(expected[target], expected[source], salt)
            for array, values in zip(arrays, expected, strict=True):
                assert np.array_equal(await sched.to_host(array), values)

        scheduled.run(create(backend_factory), body)


class EventTests:
    def test_an_event_that_was_never_recorded_is_complete(self, rig: Rig) -> None:
        event = rig.event()
        assert rig.backend.query(event)
        rig.backend.wait(rig.first, event)
        rig.finish(rig.first)

    def test_an_event_completes_only_after_the_work_before_it(self, rig: Rig) -> None:
        event = rig.event()
        for _ in range(2):  # the second time it starts out complete
            with rig.blocked(rig.first):
                rig.backend.record(rig.first, event)
                assert not rig.backend.query(event), "It completed while a kernel was running."
                time.sleep(A_WHILE)
                assert not rig.backend.query(event), "It completed while a kernel was running."
            rig.complete(event)

    def test_an_event_does_not_wait_for_the_work_after_it(self, rig: Rig) -> None:
        event = rig.event()
        rig.backend.record(rig.first, event)
        with rig.blocked(rig.first):
            rig.complete(event)

    def test_a_wait_is_unaffected_by_the_reuse_of_its_event(self, rig: Rig) -> None:
        idle, event, behind = rig.stream(), rig.event(), rig.event()
        with rig.blocked(rig.first):
            rig.backend.record(rig.first, event)
            rig.backend.wait(rig.second, event)
            rig.backend.record(idle, event)
            rig.backend.record(rig.second, behind)
            time.sleep(A_WHILE)
            assert not rig.backend.query(behind), "The wait ended early."
        rig.complete(behind)

    def test_a_wait_is_unaffected_by_the_destruction_of_its_event(self, rig: Rig) -> None:
        event, behind = rig.backend.create_event(), rig.event()
        with rig.blocked(rig.first):
            rig.backend.record(rig.first, event)
            rig.backend.wait(rig.second, event)
            rig.backend.destroy_event(event)
            rig.backend.record(rig.second, behind)
            time.sleep(A_WHILE)
            assert not rig.backend.query(behind), "The wait ended early."
        rig.complete(behind)

    def test_a_stream_of_our_own_is_not_capturing(self, rig: Rig) -> None:
        assert not rig.backend.is_capturing(rig.first)
