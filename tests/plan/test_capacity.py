"""Places in the queue and staging memory."""

import random

import pytest

from plan.driver import Accounts, load
from plan.test_linearity import lines_run

Capacity, Claim = load("_plan.capacity").Capacity, load("_plan.capacity").Claim


class Callers:
    def __init__(self, *limits):
        self.capacity, self.account, self._woken = Capacity(*limits), Accounts().open, []

    def enter(self, tenant, nbytes):
        return self.capacity.enter(self.account(tenant), nbytes)

    def wait(self, priority=0, tenant=None, nbytes=0):
        claim = Claim(priority, self.account(tenant), nbytes, lambda: self._woken.append(claim))
        self.capacity.wait(claim)
        return claim

    def grant(self):
        self._woken = []
        self.capacity.grant()
        return self._woken


def test_places_go_by_priority_then_by_tenant_in_turn():
    callers = Callers(1, None, 0)
    assert callers.enter(None, 0)
    a1, a2, b1 = (callers.wait(tenant=tenant) for tenant in "aab")
    urgent, holder = callers.wait(priority=1), callers.account(None)
    for claim in urgent, a1, b1, a2:
        assert callers.grant() == []
        callers.capacity.leave(holder)
        assert callers.grant() == [claim]
        holder = claim.account


def test_a_withdrawn_claim_gives_back_what_it_was_granted():
    callers = Callers(1, 1, 10)
    first, second = callers.wait(tenant="a", nbytes=10), callers.wait(tenant="a", nbytes=10)
    assert callers.grant() == [first]
    callers.capacity.withdraw(first)
    assert callers.grant() == [second]


def test_launches_with_no_tenant_have_no_tenant_limit():
    callers = Callers(3, 1, 0)
    assert [callers.enter(None, 0) for _ in range(4)] == [True, True, True, False]


def test_a_large_claim_is_not_starved_by_small_ones():
    callers = Callers(10, None, 10)
    assert callers.enter(None, 4)
    large, small = callers.wait(tenant="a", nbytes=50), callers.wait(tenant="b", nbytes=1)
    assert (callers.grant(), callers.enter("c", 1), callers.enter("c", 0)) == ([], False, True)
    callers.capacity.free_staging(4)
    assert callers.grant() == [large]
    callers.capacity.free_staging(50)
    assert callers.grant() == [small]


def test_a_tenant_at_its_limit_does_not_save_up_memory():
    callers = Callers(10, 1, 10)
    assert callers.enter("a", 4)
    callers.wait(tenant="a", nbytes=50)
    assert callers.enter("b", 1)


def test_random_traffic_stays_within_the_limits_and_leaves_nothing():
    for seed in range(100):
        chance, callers, claims = random.Random(seed), Callers(4, 2, 10), []
        capacity = callers.capacity
        for step in range(1000):
            if step < 100 and chance.random() < 0.6:
                request = chance.randrange(3), chance.choice("abc"), chance.choice([0, 3, 20])
                claims.append(callers.wait(*request))
            elif claims:
                capacity.withdraw(claims.pop(chance.randrange(len(claims))))
            elif step >= 100:
                break
            callers.grant()

            inside = [claim for claim in claims if claim.granted]
            sizes = [claim.nbytes for claim in inside if claim.nbytes]
            assert capacity.queued == len(inside) <= 4
            assert capacity.staged == sum(sizes)
            assert sum(sizes) <= 10 or len(sizes) == 1
            assert all(sum(claim.account.tenant == name for claim in inside) <= 2 for name in "abc")
            assert inside or not claims
        assert capacity.waiting == 0


@pytest.mark.parametrize(
    "request_of",
    [lambda n: (0, n, 10), lambda n: (n, "a", 0), lambda n: (0, n // 2, 0)],
    ids=["tenants short of memory", "one tenant's priorities", "tenants at their limits"],
)
def test_granting_costs_the_same_however_many_wait(request_of):
    def serve(count):
        callers = Callers(10**6, 1, 10)
        for index in range(count):
            callers.wait(*request_of(index))
        granted = callers.grant()
        while granted:
            callers.capacity.withdraw(granted.pop())
            granted += callers.grant()
        assert callers.capacity.waiting == 0

    assert lines_run(serve, 400) < 4.5 * lines_run(serve, 100)
