import anyio
import pytest

import corpus

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("case", corpus.CASES, ids=str)
async def test_kernel_matches_numpy(sched, case):
    case.check(await case.run(sched))


@pytest.mark.parametrize("case", corpus.CASES, ids=str)
def test_case_would_notice_a_kernel_that_did_nothing(case):
    untouched = [x.fresh() for x in case.arguments() if isinstance(x, corpus.case.Out)]
    with pytest.raises(AssertionError, match="differ"):
        case.check(untouched)


async def test_kernels_of_every_kind_run_side_by_side(sched):
    cases = [case for case in corpus.CASES if case.make.__module__ == "corpus.cooperation"]

    async def check(case):
        case.check(await case.run(sched))

    async with anyio.create_task_group() as tasks:
        for case in cases * 2:
            tasks.start_soon(check, case)
