"""Each of these runs in a process of its own, since a fault ruins CUDA for the process."""

import pytest

from gpu.support import run_program

pytestmark = pytest.mark.gpu


def succeeds(source):
    result = run_program(source)
    assert (result.returncode, result.stdout.strip()) == (0, "ok"), result.stderr


def test_an_illegal_access_fails_every_waiter_on_every_scheduler():
    succeeds("""
        async def main():
            errors = []

            async def expect_fault(awaitable):
                with pytest.raises(gpusched.DeviceFault) as caught:
                    await awaitable
                errors.append(str(caught.value))

            async with (
                gpusched.Scheduler(make_backend(), max_queued=8) as sched,
                gpusched.Scheduler(make_backend()) as busy,
                gpusched.Scheduler(make_backend()) as idle,
            ):
                await sched.load(crash), await sched.load(spin), await busy.load(spin)
                with anyio.fail_after(20):
                    async with anyio.create_task_group() as group:
                        group.start_soon(expect_fault, await sched.submit(crash, 100 * MS, grid=1))
                        group.start_soon(expect_fault, busy.launch(spin, 3000 * MS, grid=1))
                        for _ in range(100):
                            group.start_soon(expect_fault, sched.launch(spin, 3000 * MS, grid=1))
                    assert "crash" in str(await idle.wait_broken())

                assert len(errors) == 102 and all("crash" in error for error in errors)
                for scheduler in sched, busy, idle:
                    with pytest.raises(gpusched.DeviceFault, match="process must be replaced"):
                        scheduler.check_health()

            with pytest.raises(gpusched.DeviceFault, match="ILLEGAL_ADDRESS|IllegalAddress"):
                async with gpusched.Scheduler(make_backend()):
                    pass
            print("ok")

        anyio.run(main)
    """)


@pytest.mark.parametrize(
    "state",
    [
        "await sched.launch(spin, 0, grid=1)",
        "[await sched.submit(spin, 3000 * MS, grid=1) for _ in range(100)]",
        "await sched.submit(crash, 0, grid=1); await sched.wait_broken()",
    ],
    ids=["idle", "busy", "faulted"],
)
def test_exit_without_closing_keeps_the_programs_own_code(state):
    result = run_program(f"""
        async def main():
            global sched, array
            sched = await gpusched.Scheduler(make_backend()).__aenter__()
            array = await sched.zeros(1024, "float32")
            {state}

        anyio.run(main)
        raise SystemExit(7)
    """)
    assert result.returncode == 7, result.stderr
    assert "Traceback" not in result.stderr


def test_a_thread_that_never_used_cuda_can_launch_and_gains_no_context():
    succeeds("""
        import threading
        from cuda.bindings import driver

        async def main():
            x = np.ones(8, "float32")
            async with gpusched.Scheduler(make_backend()) as sched:
                await sched.launch(add, x, x, x, 8, total_threads=8)
            assert (x == 2).all() and int(driver.cuCtxGetCurrent()[1]) == 0
            print("ok")

        thread = threading.Thread(target=anyio.run, args=[main])
        thread.start()
        thread.join()
    """)


def test_no_deadlock_with_a_thread_that_calls_cuda_holding_the_gil():
    succeeds("""
        import ctypes, threading
        from cuda.bindings import driver

        def synchronize_with_the_gil(stop):
            cuda = ctypes.PyDLL("libcuda.so.1")
            driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
            while not stop.wait(0.001):
                assert cuda.cuCtxSynchronize() == 0

        async def main():
            async with gpusched.Scheduler(make_backend()) as sched:
                stop = threading.Event()
                threading.Thread(target=synchronize_with_the_gil, args=[stop], daemon=True).start()
                for _ in range(200):
                    await sched.launch(spin, MS, grid=1)
                stop.set()
            print("ok")

        anyio.run(main)
    """)


def test_a_pytorch_capture_survives_pending_launches_and_collected_kernels():
    succeeds("""
        import gc, torch

        async def main():
            graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
            x = torch.zeros(8, device="cuda")
            x += 1
            y = torch.ones(8, device="cuda")
            async with gpusched.Scheduler(make_backend()) as sched:
                doomed = gpusched.Kernel("__global__ void k() {}", "k")
                await sched.launch(doomed, grid=1, block=1)
                await sched.load(spin), await sched.load(add)
                torch.cuda.synchronize()
                pending = await sched.submit(spin, 200 * MS, grid=1)
                behind = await sched.submit(add, y, y, y, 8, total_threads=8, after=pending)
                with torch.cuda.stream(side):
                    graph.capture_begin()
                    x += 1
                    with pytest.raises(gpusched.ArgumentError, match="captured"):
                        await sched.launch(add, y, y, y, 8, total_threads=8)
                    del doomed
                    gc.collect()
                    await behind
                    graph.capture_end()
            graph.replay()
            assert x.tolist() == [2] * 8 and y.tolist() == [2] * 8
            print("ok")

        anyio.run(main)
    """)


def test_a_health_check_finds_another_librarys_failed_assertion():
    pytest.importorskip("torch")
    succeeds("""
        import torch

        async def main():
            async with gpusched.Scheduler(make_backend()) as sched:
                sched.check_health()
                torch._assert_async(torch.zeros((), device="cuda"))
                with pytest.raises(gpusched.DeviceFault, match="(?i)assert"), anyio.fail_after(20):
                    while True:
                        sched.check_health()
                        await anyio.sleep(0.01)
                await sched.wait_broken()
            print("ok")

        anyio.run(main)
    """)
