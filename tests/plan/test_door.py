"""Places in the queue and staging memory."""

import random

from plan.pure import load

Door, Claim = load("_plan.door").Door, load("_plan.door").Claim


def wait(door, priority=0, tenant=None, nbytes=0):
    door.wait(claim := Claim(priority, tenant, nbytes))
    return claim


def test_places_go_by_priority_then_by_tenant_in_turn():
    door = Door(1, None, 0)
    assert door.enter(None, 0)
    a1, a2, b1 = (wait(door, tenant=tenant) for tenant in "aab")
    urgent, holder = wait(door, priority=1), None
    for claim in urgent, a1, b1, a2:
        assert door.grant() is None
        door.leave(holder)
        assert door.grant() is claim
        holder = claim.tenant


def test_a_withdrawn_claim_gives_back_what_it_was_granted():
    door = Door(1, 1, 10)
    first, second = wait(door, tenant="a", nbytes=10), wait(door, tenant="a", nbytes=10)
    assert door.grant() is first
    door.withdraw(first)
    assert door.grant() is second


def test_launches_with_no_tenant_have_no_tenant_limit():
    door = Door(3, 1, 0)
    assert [door.enter(None, 0) for _ in range(4)] == [True, True, True, False]


def test_a_large_claim_is_not_starved_by_small_ones():
    door = Door(10, None, 10)
    assert door.enter(None, 4)
    large, small = wait(door, tenant="a", nbytes=50), wait(door, tenant="b", nbytes=1)
    assert (door.grant(), door.enter("c", 1), door.enter("c", 0)) == (None, False, True)
    door.staged -= 4
    assert (door.grant(), door.grant()) == (large, None)
    door.staged -= 50
    assert door.grant() is small


def test_a_tenant_at_its_limit_does_not_save_up_memory():
    door = Door(10, 1, 10)
    assert door.enter("a", 4)
    wait(door, tenant="a", nbytes=50)
    assert door.enter("b", 1)


def test_random_traffic_stays_within_the_limits_and_leaves_nothing():
    for seed in range(100):
        chance, door, claims = random.Random(seed), Door(4, 2, 10), []
        for step in range(1000):
            if step < 100 and chance.random() < 0.6:
                request = chance.randrange(3), chance.choice("abc"), chance.choice([0, 3, 20])
                claims.append(wait(door, *request))
            elif claims:
                door.withdraw(claims.pop(chance.randrange(len(claims))))
            elif step >= 100:
                break
            while door.grant():
                pass

            inside = [claim for claim in claims if claim.granted]
            sizes = [claim.nbytes for claim in inside if claim.nbytes]
            assert door.queued == len(inside) <= 4
            assert door.staged == sum(sizes)
            assert sum(sizes) <= 10 or len(sizes) == 1
            assert all(sum(claim.tenant == name for claim in inside) <= 2 for name in "abc")
            assert inside or not claims
        assert door.waiting.count == 0
