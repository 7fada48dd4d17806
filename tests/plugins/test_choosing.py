"""Which backend a scheduler gets, and what it is told when it gets none."""

import pytest

import gpusched
from gpusched import BackendUnavailable, UnsupportedFeature, ValidationError
from gpusched._run.plugins import discovery
from gpusched.backend import Offer, hookimpl
from gpusched.testing import ScriptedBackend
from plugins.fakes import NO_DRIVER, Choosing, Offering, chosen, machine, offer

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("error:This machine has no NVIDIA")]

BROKEN = BackendUnavailable("the driver sees no device.")
MISSING = BackendUnavailable("it is not installed.")


@pytest.fixture(autouse=True)
def _nothing_installed(monkeypatch):
    monkeypatch.setattr(discovery, "entry_points", lambda group: [])


@pytest.mark.parametrize("request_", [None, "auto", "gpu"])
async def test_the_default_is_driver_and_then_cupy(request_):
    assert await chosen(request_, machine()) == "driver"
    assert await chosen(request_, machine(driver=MISSING)) == "cupy"


async def test_a_third_party_gpu_backend_comes_after_both():
    third = Offering(offer("another", "gpu"))
    assert await chosen("gpu", third, machine(driver=MISSING)) == "cupy"
    assert await chosen("gpu", third, machine(driver=NO_DRIVER, cupy=NO_DRIVER)) == "another"


@pytest.mark.parametrize("name", ["driver", "cupy", "cpu"])
async def test_a_name_gives_that_backend_with_no_warning(name):
    assert await chosen(name, machine()) == name


async def test_an_instance_is_used_as_it_is():
    chooser = Choosing("cupy")
    assert await chosen(ScriptedBackend(), machine(), chooser) == "scripted"
    assert not chooser.asked


async def test_auto_takes_the_cpu_with_a_warning_where_there_is_no_driver():
    with pytest.warns(RuntimeWarning, match="no NVIDIA driver.*GPUSCHED_BACKEND=cpu"):
        assert await chosen("auto", machine(driver=NO_DRIVER, cupy=NO_DRIVER)) == "cpu"


async def test_gpu_never_takes_the_cpu():
    with pytest.raises(BackendUnavailable, match="driver: there is no NVIDIA driver"):
        await chosen("gpu", machine(driver=NO_DRIVER, cupy=NO_DRIVER))


async def test_a_broken_gpu_is_an_error_that_lists_why_each_backend_declined():
    with pytest.raises(BackendUnavailable) as caught:
        await chosen("auto", machine(driver=BROKEN, cupy=MISSING))
    assert str(caught.value).splitlines() == [
        'No backend can serve "auto".',
        "  driver: the driver sees no device.",
        "  cupy: it is not installed.",
    ]
    assert caught.value.__cause__ is BROKEN


async def test_another_plugins_lack_of_a_driver_does_not_excuse_a_broken_gpu():
    third = Offering(offer("another", "gpu", declines=NO_DRIVER))
    with pytest.raises(BackendUnavailable, match="sees no device"):
        await chosen("auto", third, machine(driver=BROKEN, cupy=BROKEN))


async def test_with_no_driver_and_no_cpu_backend_both_are_explained():
    with pytest.raises(BackendUnavailable, match=r"(?s)driver: there is no.*cpu: it is not"):
        await chosen("auto", machine(driver=NO_DRIVER, cupy=NO_DRIVER, cpu=MISSING))


async def test_a_named_backend_that_declines_is_not_replaced():
    with pytest.raises(BackendUnavailable, match="The cupy backend cannot run: it is not"):
        await chosen("cupy", machine(cupy=MISSING))


async def test_a_backend_with_no_devices_has_declined():
    class Empty(ScriptedBackend):
        def devices(self):
            return []

    empty = Offer(name="driver", create=Empty, api_version=1, capabilities=["gpu"])
    assert await chosen("gpu", Offering(empty, offer("cupy", "gpu"))) == "cupy"


@pytest.mark.parametrize(
    ("name", "extra"), [("cupy", "cupy-cu13"), ("cpu", "cpu"), ("gpu", "cu13")]
)
async def test_with_no_entry_points_the_error_says_how_to_install(name, extra):
    with pytest.raises(BackendUnavailable, match=rf'installed.*pip install "\.\[{extra}\]"'):
        await chosen(name)


async def test_the_environment_sets_the_default_and_an_argument_beats_it(monkeypatch):
    monkeypatch.setenv("GPUSCHED_BACKEND", "cpu")
    assert await chosen(None, machine()) == "cpu"
    assert await chosen("cupy", machine()) == "cupy"
    assert await chosen("auto", machine()) == "driver"


async def test_the_environment_may_insist_on_a_gpu(monkeypatch):
    monkeypatch.setenv("GPUSCHED_BACKEND", "gpu")
    with pytest.raises(BackendUnavailable, match='serve "gpu"'):
        await chosen(None, machine(driver=NO_DRIVER, cupy=NO_DRIVER))


async def test_an_empty_variable_counts_as_unset(monkeypatch):
    monkeypatch.setenv("GPUSCHED_BACKEND", "")
    assert await chosen(None, machine()) == "driver"


async def test_a_bad_name_from_the_environment_says_where_it_came_from(monkeypatch):
    monkeypatch.setenv("GPUSCHED_BACKEND", "cuda")
    with pytest.raises(BackendUnavailable, match=r"'cuda' \(from GPUSCHED_BACKEND\)"):
        await chosen(None, machine())


@pytest.mark.parametrize("request_", ["auto", "gpu"])
async def test_a_plugin_overrules_the_default(request_):
    assert await chosen(request_, machine(), Choosing("cupy")) == "cupy"


async def test_a_plugin_does_not_overrule_a_name():
    assert await chosen("driver", machine(), Choosing("cupy")) == "driver"


async def test_the_first_plugin_with_an_answer_decides():
    silent, late = Choosing(None), Choosing("cpu")
    assert await chosen("auto", machine(), silent, Choosing("cupy"), late) == "cupy"
    assert silent.asked and not late.asked


async def test_tryfirst_and_trylast_are_honoured():
    class Eager:
        @hookimpl(tryfirst=True)
        def gpusched_choose_backend(self):
            return "cpu"

    class Shy:
        @hookimpl(trylast=True)
        def gpusched_choose_backend(self):
            return "cpu"

    assert await chosen("auto", machine(), Choosing("cupy"), Eager()) == "cpu"
    assert await chosen("auto", machine(), Shy(), Choosing("cupy")) == "cupy"


async def test_a_plugin_chooses_among_those_that_meet_the_requirements():
    chooser = Choosing(None)
    await chosen("auto", machine(), chooser)
    await chosen("gpu", machine(), chooser)
    await chosen("auto", machine(), chooser, requires=["clusters"])
    assert chooser.asked == [
        ("auto", ["cpu", "cupy", "driver"]),
        ("gpu", ["cupy", "driver"]),
        ("auto", ["driver"]),
    ]


@pytest.mark.parametrize("answer", ["cpu", "nonesuch", ["cupy"], offer("cupy")])
async def test_a_choice_outside_the_offers_is_reported_and_ignored(answer, caplog):
    assert await chosen("gpu", machine(), Choosing(answer)) == "driver"
    assert "The plugin Choosing failed" in caplog.text


async def test_a_choice_that_cannot_run_names_the_plugin_that_made_it():
    with pytest.raises(BackendUnavailable, match=r"cupy backend \(chosen by the plugin Choosing"):
        await chosen("auto", machine(cupy=MISSING), Choosing("cupy"))


async def test_a_backend_that_lacks_a_requirement_is_passed_over_and_never_made():
    wasted = Offering(offer("cupy", "gpu", declines=AssertionError("it was made")))
    able = Offering(offer("another", "gpu", "clusters"))
    assert await chosen("auto", wasted, able, requires="clusters") == "another"
    with pytest.raises(BackendUnavailable, match=r"cupy: it lacks clusters\.$"):
        await chosen("auto", wasted, requires="clusters")


async def test_the_cpu_does_not_stand_in_for_a_requirement_that_it_lacks():
    with pytest.raises(BackendUnavailable, match="cpu: it lacks clusters"):
        await chosen("auto", machine(driver=NO_DRIVER), requires=["clusters"])


@pytest.mark.parametrize("make", [lambda: "cupy", ScriptedBackend], ids=["name", "instance"])
async def test_an_unmet_requirement_names_the_backend_that_meets_it(make):
    with pytest.raises(UnsupportedFeature, match=r"""'clusters'.*backend="driver"""):
        await chosen(make(), machine(), requires=["clusters"])


async def test_a_requirement_that_nothing_meets_says_so():
    with pytest.raises(UnsupportedFeature, match="No installed backend has it"):
        await chosen("cupy", machine(), requires=["carveout"])


@pytest.mark.parametrize("requires", ["cluster", ["gpu", "fast"], [["gpu"]], None, 5], ids=repr)
def test_an_unknown_requirement_lists_the_capabilities(requires):
    with pytest.raises(ValidationError, match=r"not one of: gpu, .*clusters"):
        gpusched.Scheduler(requires=requires)


@pytest.mark.parametrize(
    ("backend", "way_out"), [(0, r"device=\.\.\."), (ScriptedBackend, r"ScriptedBackend\(\)")]
)
def test_a_backend_of_the_wrong_type_is_refused_with_the_right_form(backend, way_out):
    with pytest.raises(ValidationError, match=way_out):
        gpusched.Scheduler(backend)
