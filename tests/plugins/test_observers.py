"""Registering observers, and that no hook runs for a launch."""

import sys
from dataclasses import dataclass, field

import pytest

import gpusched
from gpusched.backend import Observer, hookimpl
from gpusched.testing import ScriptedBackend, stub_kernel
from plugins.fakes import offer

pytestmark = pytest.mark.anyio

ONE_LAUNCH = ["opened", "handed_over k", "finished k", "closed"]


@dataclass
class Diary(Observer):
    entries: list = field(default_factory=list)

    def opened(self, scheduler):
        self.entries.append("opened")

    def handed_over(self, scheduler, launch):
        self.entries.append(f"handed_over {launch.name}")

    def finished(self, scheduler, launch):
        self.entries.append(f"finished {launch.name}")

    def closed(self, scheduler):
        self.entries.append("closed")


async def launch(*plugins, backend=None, times=1):
    async with gpusched.Scheduler(backend or ScriptedBackend(), plugins=plugins) as sched:
        for _ in range(times):
            await sched.launch(stub_kernel("k"), grid=1, block=1)


async def test_an_observer_is_its_own_plugin_even_if_it_equals_another():
    first, second = Diary(), Diary()
    await launch(first, second)
    assert first.entries == second.entries == ONE_LAUNCH


async def test_an_installed_plugin_is_asked_for_observers_by_every_scheduler(install):
    module = install(
        "watcher",
        """
        diaries = []

        @hookimpl
        def gpusched_observers():
            diaries.append(Diary())
            return diaries[-1:]
        """,
    )
    __import__(module).Diary = Diary
    await launch()
    await launch()
    assert [diary.entries for diary in sys.modules[module].diaries] == [ONE_LAUNCH] * 2


@pytest.mark.parametrize("method", ["opened", "handed_over", "finished", "closed"])
async def test_an_observer_that_raises_is_named_once_and_harms_nothing(method, caplog):
    clumsy = type("Clumsy", (Observer,), {method: lambda *_: 1 / 0})
    diary = Diary()
    await launch(clumsy(), diary, times=2)
    assert diary.entries.count("finished k") == 2
    assert ["Clumsy" in record.message for record in caplog.records] == [True]


@pytest.mark.parametrize("mistake", [Diary, "diary", print], ids=["class", "name", "function"])
async def test_something_that_is_no_plugin_is_reported(mistake, caplog):
    await launch(mistake)
    assert "The plugin " in caplog.text


async def test_each_hook_runs_once_however_many_launches_follow():
    calls = []

    class Everything:
        @hookimpl
        def gpusched_offer_backends(self):
            calls.append("offer")
            return [offer("mine")]

        @hookimpl
        def gpusched_choose_backend(self):
            calls.append("choose")
            return "mine"

        @hookimpl
        def gpusched_observers(self):
            calls.append("observe")
            return [Diary()]

    await launch(Everything(), backend="auto", times=20)
    assert calls == ["offer", "choose", "observe"]
