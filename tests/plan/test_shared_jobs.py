"""A job that does the work of several tenants."""

from plan.driver import Accounts, load

Shares = load("_plan.fairness.shares").Shares


def run(shares, account, seconds):
    link = shares.add("job", 0, account, False)
    line = link.line
    shares.bill(line, seconds)
    shares.remove(link, True)
    shares.settle(line, seconds, seconds)


def test_a_charge_that_is_moved_costs_the_other_tenant_its_turn():
    accounts = Accounts()
    shares, payer, user = Shares(accounts, False), accounts.open("payer"), accounts.open("user")
    run(shares, payer, 1.0)
    run(shares, payer, 4.0)
    assert shares.tag_of(user, 0) < shares.tag_of(payer, 0)

    shares.move_charge(payer, user, 0, 3.5)
    shares.add("the user's", 0, user, False)
    shares.add("the payer's", 0, payer, False)
    assert shares.best() == "the payer's"


def test_a_tenant_that_was_only_charged_is_forgotten():
    accounts = Accounts()
    shares, user = Shares(accounts, False), accounts.open("user")
    run(shares, accounts.anonymous, 1.0)
    shares.move_charge(accounts.anonymous, user, 0, 0.5)
    accounts.close(user)
    shares.forget_idle()
    assert accounts.all() == [accounts.anonymous]
