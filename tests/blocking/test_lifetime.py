"""Opening, closing, Ctrl-C, and the threads that may not wait. Nothing here hangs."""

import asyncio
import signal
import threading

import anyio
import anyio.to_thread
import pytest

import gpusched
from blocking.support import eventually, plug
from gpusched import BlockingScheduler, GpuSchedError, Scheduler, SchedulerClosed
from gpusched.backend import Observer
from run.support import fill, host, mark, run_program

# On a loop of its own


def test_leaving_the_block_runs_what_is_queued_and_leaves_nothing(device):
    before = set(threading.enumerate())
    with BlockingScheduler(device, max_in_flight=1) as sched:
        launches = [sched.submit(mark, label, grid=1) for label in range(20)]
    assert [launch.wait().state for launch in launches] == ["done"] * 20
    assert device.resources() == 0
    eventually(lambda: set(threading.enumerate()) <= before)


def test_an_exception_cancels_what_is_queued_and_its_handles_say_so(device, threads):
    with pytest.raises(ZeroDivisionError), BlockingScheduler(device, max_in_flight=1) as sched:
        plug(sched, device)
        queued = sched.submit(mark, 1, grid=1)
        waiting = threads.submit(sched.launch, mark, 2, grid=1)
        eventually(lambda: sched.statistics().queued == 2)
        waiting.add_done_callback(lambda _: device.release())
        raise ZeroDivisionError
    assert isinstance(waiting.exception(), SchedulerClosed)
    with pytest.raises(SchedulerClosed, match="mark"):
        queued.wait()
    assert (queued.cancel(), device.marks) == (False, [])


def test_it_is_of_use_only_inside_its_block(device):
    sched = BlockingScheduler(device)
    sched.close()
    with pytest.raises(SchedulerClosed, match="with BlockingScheduler"):
        sched.launch(mark, 1, grid=1)
    with sched:
        sched.close()
        sched.close()
    for use in sched.__enter__, sched.check_health, lambda: sched.launch(mark, 1, grid=1):
        with pytest.raises(SchedulerClosed):
            use()


def test_a_bad_setting_or_a_failure_to_open_leaves_no_thread(device):
    before = set(threading.enumerate())
    with pytest.raises(gpusched.ValidationError, match="streams"):
        BlockingScheduler(device, streams=0)
    device.fail_next("open", gpusched.BackendUnavailable("no device"))
    with pytest.raises(gpusched.BackendUnavailable, match="no device"), BlockingScheduler(device):
        pass
    eventually(lambda: set(threading.enumerate()) <= before)


@pytest.mark.parametrize("turns", range(0, 40, 8))
def test_threads_that_race_with_closing_each_get_a_result_or_a_refusal(device, threads, turns):
    def work():
        done = 0
        with pytest.raises(SchedulerClosed):
            while sched.launch(mark, 1, grid=1):
                done += 1
        return done

    with BlockingScheduler(device) as sched:
        workers = [threads.submit(work) for _ in range(8)]
        eventually(lambda: len(device.marks) >= turns)
        closers = [threads.submit(sched.close) for _ in range(2)]
    assert [each.result() for each in closers] == [None, None]
    assert sum(each.result() for each in workers) == len(device.marks)


@pytest.mark.anyio
async def test_it_works_on_a_thread_that_runs_another_loop_as_a_notebook_does(device):
    with BlockingScheduler(device) as sched:
        launch = sched.submit(mark, 1, grid=1)
    assert launch.wait().state == "done"


def test_a_program_may_exit_with_it_open():
    program = run_program("""
        sched = gpusched.BlockingScheduler(device := Device()).__enter__()
        device.hold()
        sched.submit(mark, 1, grid=1)
        sys.exit(7)
    """)
    assert program.returncode == 7
    assert "Traceback" not in program.stderr


def test_a_forked_child_is_refused():
    program = run_program("""
        with gpusched.BlockingScheduler(Device()) as sched:
            if not os.fork():
                for use in sched.drain, sched.close:
                    try:
                        use()
                    except gpusched.GpuSchedError as error:
                        print(error, flush=True)
                os._exit(0)
            print(os.wait()[1], sched.launch(mark, 1, grid=1).state)
    """)
    assert program.stdout.count("before a fork") == 2
    assert program.stdout.endswith("0 done\n"), program.stderr


# On an open scheduler's loop


@pytest.mark.anyio
async def test_threads_and_tasks_share_one_order_and_their_handles(device):
    async with Scheduler(device, max_in_flight=1) as sched:
        blocking = BlockingScheduler.over(sched)
        device.hold()
        first = await sched.submit(mark, 1, grid=1)

        def from_a_thread():
            with blocking:  # which closes nothing, as it opened nothing
                return blocking.submit(mark, 2, grid=1, after=first)

        second = await anyio.to_thread.run_sync(from_a_thread)
        third = await sched.submit(mark, 3, grid=1, priority=9, after=second)
        device.release()
        await third
        await second
    assert device.marks == [1, 2, 3]


def test_over_takes_only_an_open_scheduler(device):
    with pytest.raises(SchedulerClosed, match="not open"):
        BlockingScheduler.over(Scheduler(device))
    with pytest.raises(gpusched.ValidationError, match="Scheduler, not str"):
        BlockingScheduler.over("gpu")


@pytest.mark.anyio
async def test_the_loops_own_thread_may_look_but_not_wait(device):
    async with Scheduler(device) as sched:
        blocking = BlockingScheduler.over(sched)
        launch = await anyio.to_thread.run_sync(lambda: blocking.launch(mark, 1, grid=1))
        for use in lambda: blocking.launch(mark, 2, grid=1), launch.wait, blocking.close:
            with pytest.raises(GpuSchedError, match="own event loop"):
                use()
        blocking.check_health()
        assert blocking.statistics().done == 1


def test_nor_may_an_observer(device):
    class Impatient(Observer):
        def finished(self, scheduler, launch):
            with pytest.raises(GpuSchedError, match="own event loop") as caught:
                sched.drain()
            refusals.append(caught)

    refusals = []
    with BlockingScheduler(device, plugins=[Impatient()]) as sched:
        sched.launch(mark, 1, grid=1)
    assert len(refusals) == 1


@pytest.mark.parametrize("library", ["asyncio", "trio"])
def test_once_the_loop_has_ended_calls_are_refused_and_handles_still_answer(device, library):
    async def main():
        async with Scheduler(device) as sched:
            blocking = BlockingScheduler.over(sched)
            return blocking, await anyio.to_thread.run_sync(
                lambda: blocking.submit(mark, 1, grid=1)
            )

    blocking, launch = anyio.run(main, backend=library)
    with pytest.raises(SchedulerClosed):
        blocking.launch(mark, 1, grid=1)
    assert launch.wait().state == "done"
    blocking.close()


@pytest.mark.parametrize("library", ["asyncio", "trio"])
def test_a_loop_that_ends_under_a_waiting_thread_tells_it(device, threads, library):
    async def main():
        sched = await Scheduler(device).__aenter__()
        device.hold()
        waiting = threads.submit(BlockingScheduler.over(sched).launch, mark, 1, grid=1)
        await device.until(lambda: device.issued)
        return waiting

    assert isinstance(anyio.run(main, backend=library).exception(20), SchedulerClosed)


def test_it_goes_on_after_every_task_was_cancelled_and_then_leaves_no_task(device, threads):
    async def main():
        async with Scheduler(device) as sched:
            blocking, before = BlockingScheduler.over(sched), asyncio.all_tasks()
            for label in range(3):
                await asyncio.wrap_future(threads.submit(blocking.launch, mark, label, grid=1))
                for task in asyncio.all_tasks() - before if label < 2 else ():
                    task.cancel()
            await device.until(lambda: asyncio.all_tasks() <= before)

    asyncio.run(main())
    assert device.marks == [0, 1, 2]


# Ctrl-C


@pytest.fixture
def press_ctrl_c(threads):
    """Once the condition holds, send this process's main thread the signal."""

    def press(condition):
        eventually(condition)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    former = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda condition: threads.submit(press, condition)
    signal.signal(signal.SIGINT, former)


def test_ctrl_c_withdraws_a_queued_launch(narrow, device, press_ctrl_c):
    plug(narrow, device)
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c(lambda: narrow.statistics().queued)
        narrow.launch(mark, 1, grid=1)
    assert narrow.statistics().queued == 0
    device.release()
    narrow.launch(mark, 2, grid=1)
    assert device.marks == [2]


def test_after_ctrl_c_nothing_is_copied_back(sched, device, press_ctrl_c):
    array = host(1)
    device.hold()
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c(lambda: device.launched("fill"))
        sched.launch(fill, array, 9, grid=1)
    device.release()
    sched.drain()
    assert array[0] == 1


def test_ctrl_c_ends_only_the_wait_for_a_handle(narrow, device, press_ctrl_c):
    plug(narrow, device)
    launch = narrow.submit(mark, 1, grid=1)
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c(lambda: True)
        launch.wait()
    device.release()
    assert launch.wait().state == "done"


def test_ctrl_c_while_it_closes_cancels_what_is_queued(device, threads, press_ctrl_c):
    def is_closing():
        return isinstance(threads.submit(sched.empty, 1, "uint8").exception(), SchedulerClosed)

    def release_once_cancelled():
        eventually(lambda: queued.state == "cancelled")
        device.release()

    with pytest.raises(KeyboardInterrupt), BlockingScheduler(device, max_in_flight=1) as sched:
        plug(sched, device)
        queued = sched.submit(mark, 1, grid=1)
        press_ctrl_c(is_closing)
        threads.submit(release_once_cancelled)
    assert (queued.state, device.resources()) == ("cancelled", 0)


def test_ctrl_c_while_it_opens_leaves_nothing(device, press_ctrl_c):
    with device.stall("open"), pytest.raises(KeyboardInterrupt):
        press_ctrl_c(lambda: device.calls["open"])
        BlockingScheduler(device).__enter__()
    eventually(lambda: device.calls["close"])
    assert device.resources() == 0
