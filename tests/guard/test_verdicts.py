"""The validator against the answers of a real driver."""

from math import prod

from gpusched._describe.info import DeviceInfo, KernelInfo
from gpusched.validation import max_cooperative_grid, occupancy
from guard.verdicts import CASES, DEVICE, DIRECTIVES, H100, KERNELS, config_of, is_legal, kernel

LEGAL = [case for case in CASES if case["result"] == "SUCCESS"]


def disagreements(cases, verdict):
    return [case for case in cases if verdict(case) != (case["result"] == "SUCCESS")]


def test_the_record_is_whole():
    assert (len(CASES), len(LEGAL), len(KERNELS)) == (1500, 679, 25)


def test_validator_agrees_with_the_driver_unaided():
    assert not disagreements(CASES, lambda case: is_legal(config_of(case), kernel(case["kernel"])))


def test_validator_agrees_with_the_driver_given_its_count_of_clusters():
    def verdict(case):
        return is_legal(config_of(case), kernel(case["kernel"]), H100, case.get("active_clusters"))

    assert not disagreements(CASES, verdict)


def test_attributes_alone_are_enough_for_a_kernel_without_directives():
    bare_device = DeviceInfo.from_attributes(DEVICE["attributes"])

    def verdict(case):
        bare_kernel = KernelInfo.from_attributes(KERNELS[case["kernel"]]["attributes"])
        return is_legal(config_of(case), bare_kernel, bare_device)

    assert not disagreements([case for case in CASES if case["kernel"] not in DIRECTIVES], verdict)


def test_occupancy_is_the_drivers_on_every_legal_launch():
    for case in LEGAL:
        blocks = occupancy(kernel(case["kernel"]), H100, case["block"], case["shared"])
        assert blocks == case["blocks_per_sm"], case


def test_unaided_cooperative_bound_is_never_below_the_drivers_and_exact_for_pairs():
    clustered = [case for case in LEGAL if case.get("active_clusters")]
    assert len(clustered) > 100

    for case in clustered:
        info = kernel(case["kernel"])
        cluster = case["cluster"] or info.required_cluster
        bound = max_cooperative_grid(info, H100, case["block"], case["shared"], cluster=cluster)
        exact = case["active_clusters"] * prod(cluster)
        assert bound == exact if prod(cluster) <= 2 else bound >= exact, case
