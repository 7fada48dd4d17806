"""What a program may do next. Each action takes the `Program`."""

import anyio
import anyio.lowlevel

import gpusched
from run.programs import work
from run.programs.history import HostWrite, Move


async def submit(program):
    await program.submit()


async def submit_and_overwrite_the_input(program):
    method = program.random.choice(["submit_nowait"] * 3 + ["submit"])
    await program.submit(work.HostReader, method, then=lambda: write_host_arrays(program))


def write_host_arrays(program):
    """Change every host cell that the manual lets a caller change now."""
    cells = {cell for each in program.submissions for cell in each.sources() if "host" in cell[0]}
    for each in program.submissions:
        if each.is_live:
            cells -= each.unread
        if each.is_wanted:
            cells -= each.targets() if each.handle else each.targets() | each.sources()
    write = HostWrite(now := next(program.clock), cells, 1_000_000 + now)
    program.changes.append(write)
    for name, row in cells:
        program.arrays[name].memory().reshape(-1, program.width)[row] = write.value


async def let_some_time_out(program):
    """Afterwards they hold no room, whatever is still ahead of them."""
    await program.finish_everything()
    ahead = []
    for _ in range(6):  # enough to fill a small window, and leave one in the queue
        last = await program.submit(work.OnDevice, "submit_nowait", after=ahead, queue_timeout=None)
        ahead = [last] if last.handle else ahead
        if last.is_wanted and not last.was_handed_over:
            break
    options = {"after": ahead, "queue_timeout": 0.001}
    doomed = [await program.submit(work.HostReader, **options) for _ in range(4)]
    await program.device.until(
        lambda: all(each.was_handed_over or not each.is_wanted for each in doomed)
    )
    # A worker thread may be staging one of them, and has its room until it returns.
    with anyio.move_on_after(program.patience):
        while True:
            if not (await program.submit(work.HostReader, "submit_nowait")).was_wrongly_turned_away:
                return
            await anyio.sleep(0.005)
    raise AssertionError(f"dead work holds room: {program.sched.statistics()}")


async def move_an_array(program):
    if work.RepeatedBatch.is_possible(program) and program.arrays["movable"].spare_blocks:
        await program.finish_everything()
        program.arrays["movable"].move()
        program.changes.append(Move(next(program.clock), "movable"))
        await program.submit(work.RepeatedBatch)


async def finish_some_work(program):
    program.finish_some_work()


async def let_threads_run(program):
    await program.let_threads_run()


async def let_tasks_run(program):
    await anyio.lowlevel.checkpoint()


def _recent(program, condition):
    """Up to one submission, from those that are likely to be unfinished."""
    candidates = [each for each in program.submissions if condition(each)][-6:]
    return program.random.sample(candidates, min(len(candidates), 1))


async def cancel_a_call(program):
    def is_waiting(each):
        return not (each.call.has_ended or each.cancelled_at or each.is_from_a_thread)

    for each in _recent(program, is_waiting):
        each.cancelled_at = next(program.clock)
        each.call.cancel(program.random.choice(each.call.ways_to_cancel()))


async def cancel_a_handle(program):
    for each in _recent(program, lambda each: each.handle and each.handle.state == "queued"):
        is_a_call = each.handle.name in ("launch", "compute")  # whose thread may get there first
        assert each.handle.cancel() or (is_a_call and each.handle.state == "running")


async def await_a_handle(program):
    for each in _recent(program, lambda each: each.handle):
        program.tasks.start_soon(program.wait_for, each)


async def ask_a_batcher(program):
    await program.requests.start_some()


async def leave_a_batcher(program):
    program.requests.cancel_one()


async def refuse_a_launch(program):
    program.device.fail_next("launch", gpusched.GpuSchedError("an injected refusal"))


async def run_out_of_memory(program):
    for _ in range(2):  # the pool tries again
        program.device.fail_next("allocate", gpusched.OutOfMemory("an injected shortage"))


async def stall(program):
    program.stalls.close()
    if method := program.random.choice([None, None, "launch", "allocate", "load_module"]):
        program.stalls.enter_context(program.device.stall(method))


WEIGHTS = {
    submit: 26,
    submit_and_overwrite_the_input: 5,
    let_some_time_out: 1.5,
    move_an_array: 2,
    finish_some_work: 12,
    let_threads_run: 8,
    let_tasks_run: 5,
    cancel_a_call: 7,
    cancel_a_handle: 3,
    await_a_handle: 2,
    ask_a_batcher: 2,
    leave_a_batcher: 1,
    refuse_a_launch: 1,
    run_out_of_memory: 0.5,
    stall: 2,
}
