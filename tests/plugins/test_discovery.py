"""Plugins as pip installs them, working and broken."""

import sys

import pytest

import gpusched
from gpusched import BackendUnavailable
from gpusched._run.plugins.choice import Plugins
from gpusched.backend import Capability
from plugins.fakes import NO_DRIVER, Offering, chosen, machine, offer

pytestmark = pytest.mark.anyio

GOOD = """
    @hookimpl
    def gpusched_offer_backends():
        yield offer("good")
"""

BROKEN = {
    "import fails": ("import no_such_package", "No module named 'no_such_package'"),
    "syntax error": ("def (", "SyntaxError"),
    "exits": ("raise SystemExit('needs a licence')", "needs a licence"),
    "no hook": ("def gpusched_offer_backends(): ...", "it has no hook"),
    "misspelt hook": ("@hookimpl\ndef gpusched_offer_backend(): ...", "unknown hook"),
    "unknown argument": ("@hookimpl\ndef gpusched_offer_backends(colour): ...", "colour"),
    "wrapper": ("@hookimpl(wrapper=True)\ndef gpusched_offer_backends(): yield", "be wrapped"),
    **{
        fault: (f"@hookimpl\ndef gpusched_offer_backends(): {body}", reason)
        for fault, body, reason in [
            ("raises", "1 / 0", "ZeroDivisionError"),
            ("raises midway", "yield offer('half'); 1 / 0", "ZeroDivisionError"),
            ("not a list", "return offer('one')", "not iterable"),
            ("not offers", "return [ScriptedBackend()]", "expected Offer objects"),
            ("API version", "return [offer('new', api_version=2)]", "API version 2, and this"),
            ("reserved name", "return [offer('auto')]", "needs a name other than"),
            ("no name", "return [offer(['a'])]", "needs a name other than"),
        ]
    },
}


async def test_an_installed_plugin_is_found_by_its_backends_name(install):
    install("package", GOOD)
    assert await chosen("good") == "good"
    assert [device.name for device in gpusched.list_devices("good")] == ["scripted"]


async def test_the_environment_can_name_an_installed_backend(install, monkeypatch):
    install("package", GOOD)
    monkeypatch.setenv("GPUSCHED_BACKEND", "good")
    assert await chosen() == "good"


async def test_an_installed_plugin_overrules_the_default(install):
    install("package", GOOD)
    install("policy", "@hookimpl\ndef gpusched_choose_backend(): return 'good'")
    assert await chosen() == "good"


@pytest.mark.parametrize("name", ["a_bad_one", "the_bad_one"])  # before and after the good one
@pytest.mark.parametrize(("source", "reason"), BROKEN.values(), ids=BROKEN)
async def test_a_broken_plugin_is_named_and_harms_no_other(install, caplog, name, source, reason):
    install(name, source)
    install("package", GOOD)
    assert await chosen("good") == "good"
    [record] = caplog.records
    assert record.message.startswith(f"The plugin {name} failed: ")
    assert reason in record.message


@pytest.mark.parametrize("hook", ["gpusched_choose_backend", "gpusched_observers"])
async def test_a_hook_that_raises_later_is_named_and_passed_over(install, caplog, hook):
    install("moody", f"@hookimpl\ndef {hook}(): raise OSError('no config')")
    assert await chosen("auto", machine()) == "driver"
    assert f"The plugin moody failed: in {hook}, OSError: no config" in caplog.text


@pytest.mark.parametrize(
    ("create", "reason"), [("lambda: 1 / 0", "ZeroDivisionError"), ("dict", "expected a Backend")]
)
async def test_a_backend_that_cannot_be_made_names_its_plugin(install, create, reason):
    offers = f"[Offer(name='odd', create={create}, api_version=1, capabilities=['gpu'])]"
    install("maker", f"@hookimpl\ndef gpusched_offer_backends(): return {offers}")
    with pytest.raises(BackendUnavailable, match=f"the plugin maker raised .*{reason}"):
        await chosen("odd")
    with pytest.warns(RuntimeWarning, match="no NVIDIA driver"):
        assert await chosen("auto", machine(driver=NO_DRIVER, cupy=NO_DRIVER)) == "cpu"


async def test_an_unknown_name_lists_the_known_ones_and_the_plugins_that_failed(install):
    install("package", GOOD)
    install("unlucky", BROKEN["import fails"][0])
    install("too_new", BROKEN["API version"][0])
    with pytest.raises(BackendUnavailable) as caught:
        await chosen("new")
    first, *failures = str(caught.value).splitlines()
    assert first.startswith("There is no backend named 'new'.")
    known = first.partition("Use one of: ")[2].rstrip(".").split(", ")
    assert {"auto", "gpu", "cpu", "cupy", "driver", "good"} <= set(known)
    assert [line.split()[2] for line in failures] == ["unlucky", "too_new"]


@pytest.mark.parametrize(
    ("name", "package", "extra"),
    [("cupy", "cupy", "cupy-cu13"), ("cpu", "llvmlite.binding", "cpu")],
)
async def test_a_known_backend_whose_package_is_missing_gives_the_extra(
    monkeypatch, name, package, extra
):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(BackendUnavailable, match=rf'pip install "\.\[{extra}\]"'):
        await chosen(name)


@pytest.mark.parametrize("name", ["aardvark", "cupy"])
def test_an_installed_plugin_cannot_replace_a_first_party_backend(install, caplog, name):
    install(name, "@hookimpl\ndef gpusched_offer_backends(): return [offer('cupy', 'clusters')]")
    with pytest.raises(gpusched.UnsupportedFeature):
        Plugins().choose("cupy", frozenset({Capability.CLUSTERS}))
    assert "'cupy' is hidden by one of that name from the plugin cupy" in caplog.text


async def test_a_plugin_that_is_passed_replaces_an_installed_backend(install):
    install("package", GOOD)
    assert await chosen("good", Offering(offer("good", "carveout")), requires="carveout") == "good"


async def test_two_plugins_with_one_name_both_work(install, caplog):
    install("package", GOOD)
    install("package", GOOD.replace("good", "better"))
    assert [await chosen("good"), await chosen("better")] == ["good", "better"]
    assert not caplog.records


async def test_a_plugin_both_installed_and_passed_counts_once(install, caplog):
    module = __import__(install("package", GOOD))
    assert await chosen("good", module) == "good"
    assert not caplog.records
