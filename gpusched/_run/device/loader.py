"""The kernels that are loaded: each on first use, once for however many tasks ask."""

from __future__ import annotations

import weakref
from collections import OrderedDict, deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

from ..._describe.errors import GpuSchedError, SchedulerClosed, renewed
from ..._describe.kernel import Kernel, Module
from ..._describe.tokens import is_held, token_for
from ..._guard.views import Place
from ..aio.future import Future
from ..aio.loops import Loop
from ..aio.workers import Workers
from ..plugins.choice import Chosen
from .images import Images, LoadedModule, Quiet, Variable
from .kernels import LoadedKernel

MAX_UNUSED_MODULES = 64
"""So many stay loaded after their descriptions have gone, in case equal ones are made again."""


class NeedsLoading(Exception):
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel


class Entry:
    def __init__(self) -> None:
        self.module = LoadedModule()
        self.kernel_keys: list[str] = []
        self.token: weakref.ref[Any] | None = None  # dead once no description of it is left


class Loader:
    def __init__(
        self,
        chosen: Chosen,
        place: Place,
        loop: Loop,
        workers: Workers,
        drained: Callable[[], Future[None]],
        quiet_moment: Quiet,
    ) -> None:
        """`drained` is done once all the work admitted so far has finished."""
        self._loop = loop
        self._workers = workers
        self._drained = drained
        self._images = Images(
            chosen, place, partial(loop.call_from_anywhere, self._plan_unloading), quiet_moment
        )
        self._entries: dict[str, Entry] = {}
        self._dropped: deque[str] = deque()  # written by finalizers
        self._unused: OrderedDict[str, None] = OrderedDict()
        self._loading: dict[str, Future[LoadedKernel]] = {}
        self._may_unload = True
        self._is_unloading = False
        self.kernels: dict[str, LoadedKernel] = {}
        self.evictions = 0

    async def load(self, kernel: Kernel) -> LoadedKernel:
        return await self._start_loading(kernel).result()

    def load_blocking(self, kernel: Kernel) -> LoadedKernel:
        """For a thread other than the loop's."""
        if (loaded := self.kernels.get(kernel._key)) is not None:
            return loaded
        answers: SimpleQueue[Future[LoadedKernel]] = SimpleQueue()

        def start() -> None:
            loading = self._start_loading(kernel)
            loading.then(partial(answers.put, loading))

        if not self._loop.call_from_anywhere(start):
            raise SchedulerClosed("The scheduler's event loop has ended.")
        loading = answers.get()
        if loading.error is not None:
            raise renewed(loading.error)
        return loading.value

    def _start_loading(self, kernel: Kernel) -> Future[LoadedKernel]:
        key, entry = kernel._key, self._entry(kernel.module)
        if key in self.kernels:
            known: Future[LoadedKernel] = Future(self._loop)
            known.finish(self.kernels[key])
            return known

        def loaded(result: LoadedKernel, error: GpuSchedError | None) -> None:
            del self._loading[kernel._key]  # holding `kernel` until now keeps its entry in use
            if error is None:
                self.kernels[key] = result
                entry.kernel_keys.append(key)

        if key not in self._loading:
            work = partial(self._images.load_kernel, entry.module, kernel)
            self._loading[key] = self._workers.start(work, loaded, compiles=True)
        return self._loading[key]

    async def variable(self, description: Module, name: str) -> Variable:
        find = partial(
            self._images.find_variable, self._entry(description).module, description, name
        )
        return await self._workers.start(find, compiles=True).result()

    def stop_unloading(self) -> None:
        self._may_unload = False

    def close(self) -> None:
        """Blocks."""
        self._images.close()

    def _entry(self, description: Module) -> Entry:
        key = description._key
        entry = self._entries.get(key)
        if entry is None:
            self._evict()
            entry = self._entries[key] = Entry()
        if entry.token is None or entry.token() is None:
            self._watch(key, description._token)
        return entry

    def _watch(self, key: str, token: object) -> None:
        dropped = self._dropped
        self._entries[key].token = weakref.ref(token, lambda _: dropped.append(key))
        self._unused.pop(key, None)

    def _evict(self) -> None:
        while self._dropped:
            if (key := self._dropped.popleft()) in self._entries:
                self._unused[key] = None
        while len(self._unused) > MAX_UNUSED_MODULES:
            key, _ = self._unused.popitem(last=False)
            if is_held(key):  # by an equal description, whose launches found it loaded
                self._watch(key, token_for(key))
                continue
            self.evictions += 1
            for kernel_key in self._entries.pop(key).kernel_keys:
                self.kernels.pop(kernel_key).forget_plans()

    def _plan_unloading(self) -> None:
        # Unloading waits for every running kernel. Behind a stuck one it would keep a worker.
        if self._images.unused and self._may_unload and not self._is_unloading:
            self._is_unloading = True
            self._drained().then(self._unload)

    def _unload(self) -> None:
        def unloaded(*_: object) -> None:
            self._is_unloading = False
            self._plan_unloading()

        if self._may_unload:
            self._workers.start(self._images.unload_unused, unloaded)
