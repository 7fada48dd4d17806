"""Other threads, other event loops, forks and the interpreter's exit."""

import os
import threading

import anyio
import pytest

from gpusched import GpuSchedError
from gpusched.backend import Backend
from run.support import LARGE, Device, add, host, kernel, mark, plug, run_program


@pytest.mark.anyio
async def test_another_thread_is_refused_before_anything_changes(narrow, device):
    await plug(narrow, device)
    queued = await narrow.submit(mark, 1, grid=1)
    before = narrow.statistics()

    async def from_another_loop():
        for call in [
            narrow.launch(mark, 2, grid=1),
            narrow.submit(mark, 2, grid=1),
            narrow.load(mark),
            narrow.empty(1, "uint8"),
            narrow.to_device(host(1)),
            narrow.drain(),
            narrow.wait_broken(),
            narrow.aclose(),
            queued,
        ]:
            with pytest.raises(GpuSchedError, match="thread"):
                await call
        for function in queued.cancel, lambda: narrow.submit_nowait(mark, 2, grid=1):
            with pytest.raises(GpuSchedError, match="thread"):
                function()
        narrow.check_health()
        return narrow.statistics()

    assert await anyio.to_thread.run_sync(anyio.run, from_another_loop) == before


@pytest.mark.anyio
async def test_another_thread_may_go_through_the_loop(sched, device):
    await anyio.to_thread.run_sync(anyio.from_thread.run, lambda: sched.launch(mark, 1, grid=1))
    assert device.marks == [1]


@pytest.mark.anyio
async def test_no_call_that_can_wait_is_made_on_the_loops_thread(open_scheduler):
    on_the_loop, loop_thread = set(), threading.current_thread()

    class Watched(Device):
        def __getattribute__(self, name):
            if name in blocking and threading.current_thread() is loop_thread:
                on_the_loop.add(name)
            return super().__getattribute__(name)

    blocking = Backend.__abstractmethods__ - {"prepare", "pointer_info"}
    assert {"launch", "free", "query"} <= blocking
    sched = await open_scheduler(Watched(), memory_limit=16 * LARGE)
    for size in 1, LARGE, 3 * LARGE:
        x = await sched.zeros(size, "uint32")
        await sched.launch(kernel("cold", "void* x, void* y"), x, host(1), grid=1)
        await sched.to_host(x)
        x.release()
    await sched.aclose()
    assert not on_the_loop


@pytest.mark.anyio
async def test_the_loop_goes_on_while_the_driver_is_stuck(sched, device):
    x = await sched.zeros(1, "uint32")
    with device.stall("launch"):
        for _ in range(100):
            await sched.submit(add, x, 1, grid=1)
        assert device.launched("add") == 0
    assert (await sched.to_host(x)).tolist() == [100]


def test_a_later_event_loop_on_the_same_thread_is_refused():
    program = run_program("""
        async def use():
            with anyio.fail_after(2):
                print(await error_of(sched.launch(mark, 1, grid=1)), device.issued)

        sched = anyio.run(gpusched.Scheduler(device := Device()).__aenter__)
        anyio.run(use)
    """)
    assert "event loop" in program.stdout, program.stderr
    assert program.stdout.endswith("[]\n")


@pytest.mark.parametrize(
    ("library", "last_act"),
    [
        ("asyncio", "await sched.launch(add, host(1), 1, grid=1)"),
        ("trio", "await plug(sched, device); await sched.submit(add, host(1), 1, grid=1)"),
        ("asyncio", "await error_of(sched.launch(crash, grid=1))"),
    ],
    ids=["idle", "busy", "faulted"],
)
def test_a_program_that_never_closes_exits_with_its_own_code(library, last_act):
    program = run_program(f"""
        async def main():
            sched = await gpusched.Scheduler(device := Device()).__aenter__()
            {last_act}

        anyio.run(main, backend="{library}")
        sys.exit(7)
    """)
    assert program.returncode == 7
    assert "Traceback" not in program.stderr


def test_ctrl_c_cancels_queued_work_and_closes():
    program = run_program("""
        import signal

        async def main():
            async with gpusched.Scheduler(device, max_in_flight=1) as sched:
                await plug(sched, device)
                queued = await sched.submit(mark, 1, grid=1)
                failed = asyncio.ensure_future(error_of(queued))
                failed.add_done_callback(lambda _: device.release())
                signal.raise_signal(signal.SIGINT)
                await queued

        signal.signal(signal.SIGINT, signal.default_int_handler)
        device = Device()
        try:
            asyncio.run(main())
        except KeyboardInterrupt:
            print(device.marks, device.resources())
    """)
    assert program.stdout == "[] 0\n", program.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_refused_and_leaves_the_parent_alone():
    program = run_program("""
        async def main():
            async with gpusched.Scheduler(device := Device()) as sched:
                x = await sched.to_device(host(1))
                if os.fork() == 0:
                    print("fork" in str(await error_of(sched.launch(add, x, 1, grid=1))))
                    print("fork" in str(await error_of(sched.aclose())), flush=True)
                    os._exit(0)
                os.wait()
                await sched.launch(add, x, 1, grid=1)
                print(await values(sched, x))

        anyio.run(main)
    """)
    assert program.stdout == "True\nTrue\n[2]\n", program.stderr


def test_asyncio_run_ends_while_another_task_is_closing_its_scheduler():
    result = run_program("""
        async def serve(device):
            async with gpusched.Scheduler(device) as sched:
                await sched.load(mark)
                device.hold()
                await sched.submit(mark, 1, grid=1)

        async def main():
            global server
            device = Device()
            server = asyncio.create_task(serve(device))
            await device.holding(1)
            await anyio.wait_all_tasks_blocked()

        asyncio.run(main())
        sys.exit(7 if server.cancelled() else 1)
    """)
    assert result.returncode == 7, result.stderr
    assert "Traceback" not in result.stderr
