"""Compiling and loading on first use, once for however many tasks ask."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from typing import Any

from .._compile import Build, Target, build, parse_log
from .._describe.errors import CompileError, GpuSchedError
from .._describe.info import KernelInfo
from .._describe.kernel import Kernel, Module
from .._describe.reconcile import reconcile
from .._describe.tokens import is_held
from .._guard.views import Place
from ..backend import Capability
from .plugins import Chosen
from .shapes import LoadedKernel
from .workers import Job, Workers

MAX_UNUSED_MODULES = 64
"""So many stay loaded after their descriptions have gone, in case equal ones are made again."""


class NeedsLoading(Exception):
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel


class LoadedImage:
    """An image on the device. It may be unloaded once no launch, batch or variable holds this."""

    released = False  # as the owner of a variable's DeviceArray
    is_exported = False

    def __init__(self, built: Build, handle: Any, log: str) -> None:
        self.build = built
        self.handle = handle
        self.log = log


class LoadedModule:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.images: list[LoadedImage] = []  # more than one only for late template instances
        self.kernel_keys: list[str] = []
        self.loads_in_progress = 0


class Loader:
    def __init__(self, chosen: Chosen, place: Place, workers: Workers) -> None:
        self._chosen = chosen
        self._backend = chosen.backend
        self._place = place
        self._workers = workers
        device, takes_cubin = chosen.device, Capability.CUBIN in chosen.backend.capabilities
        self._target = Target(device.compute_capability, device.driver_version, takes_cubin)
        self._modules: dict[str, LoadedModule] = {}
        self._loading: dict[str, Job[LoadedKernel]] = {}
        self._images: dict[weakref.ref[LoadedImage], Any] = {}
        self.unused: deque[weakref.ref[LoadedImage]] = deque()
        self.kernels: dict[str, LoadedKernel] = {}

    async def load(self, kernel: Kernel) -> LoadedKernel:
        key, module = kernel._key, self._record(kernel.module)
        if key in self.kernels:
            return self.kernels[key]

        def loaded(result: LoadedKernel, error: GpuSchedError | None) -> None:
            del self._loading[key]
            module.loads_in_progress -= 1
            if error is None:
                self.kernels[key] = result
                module.kernel_keys.append(key)

        if key not in self._loading:
            module.loads_in_progress += 1
            self._loading[key] = self._workers.start(
                lambda: self._load_kernel(module, kernel), loaded, compiles=True
            )
        return await self._loading[key].result()

    async def variable(self, description: Module, name: str) -> tuple[int, int, LoadedImage]:
        """The address and size of a module's variable, and what keeps it there."""
        module = self._record(description)

        def find() -> tuple[int, int, LoadedImage]:
            with module.lock:
                if not module.images:
                    module.images.append(self._load_image(self._first_build(description, [])))
            image = module.images[0]
            return *self._backend.find_variable(image.handle, image.build.variable(name)), image

        return await self._workers.start(find, compiles=True).result()

    def unload_unused(self) -> None:
        """Blocks. Unloading waits for every running kernel, so call it only when idle."""
        while self.unused:
            self._backend.unload_module(self._images.pop(self.unused.pop()))

    def close(self) -> None:
        """Blocks. An image stays loaded if a framework has been given one of its variables."""
        for reference, handle in list(self._images.items()):
            image = reference()
            if image is None or not image.is_exported:
                self._backend.unload_module(handle)
        self._images.clear()

    def _record(self, description: Module) -> LoadedModule:
        module = self._modules.get(description._key)
        if module is None:
            self._evict()
            module = self._modules[description._key] = LoadedModule()
        return module

    def _evict(self) -> None:
        unused = [
            key
            for key, module in self._modules.items()
            if not is_held(key) and not module.loads_in_progress
        ]
        for key in unused[:-MAX_UNUSED_MODULES]:
            for kernel_key in self._modules.pop(key).kernel_keys:
                self.kernels.pop(kernel_key).forget_shapes()

    # The rest runs on a worker thread.

    def _load_kernel(self, module: LoadedModule, kernel: Kernel) -> LoadedKernel:
        with module.lock:
            built, image = self._image_with(module, kernel)
        entry = built.entries[kernel.name]
        parameters, unchecked = reconcile(kernel.name, kernel._declared, entry.parameters)
        function, attributes = self._backend.find_function(image.handle, entry.symbol)
        info = KernelInfo.from_attributes(
            attributes,
            name=kernel.name,
            symbol=entry.symbol,
            parameters=parameters,
            unchecked=unchecked,
            spill_store_bytes=entry.usage and entry.usage.spill_store_bytes,
            spill_load_bytes=entry.usage and entry.usage.spill_load_bytes,
            required_block=entry.required_block,
            max_cluster_rank=entry.max_cluster_rank,
            log="\n".join(filter(None, [built.log, image.log])),
            diagnostics=built.diagnostics + parse_log(image.log),
        )
        return LoadedKernel(image, function, info, self._chosen, self._place)

    def _image_with(self, module: LoadedModule, kernel: Kernel) -> tuple[Build, LoadedImage]:
        """A build that describes the kernel, and a loaded image that holds it."""
        if not module.images:
            module.images.append(self._load_image(self._first_build(kernel.module, [kernel.name])))
        for image in module.images:
            if kernel.name in image.build.entries:
                return image.build, image

        built = build(kernel.module, self._target, [kernel.name])
        for image in module.images:
            if built.entries[kernel.name].symbol in image.build.symbols:
                return built, image
        if built.has_variables:
            raise CompileError(
                f"{kernel.name} was asked for after its module had been loaded, and loading it "
                "again would give it separate __device__ variables. Call module.kernel() for "
                "every template instance before the first launch."
            )
        module.images.append(self._load_image(built))
        return built, module.images[-1]

    def _first_build(self, description: Module, needed: list[str]) -> Build:
        wanted = list(dict.fromkeys([*description._requested, *needed]))
        try:
            return build(description, self._target, wanted)
        except CompileError:
            if wanted == needed:
                raise
        # The fault may be another kernel's name, and that is for its own users to hear about.
        build(description, self._target, needed)
        return build(description, self._target, [n for n in wanted if self._builds(description, n)])

    def _builds(self, description: Module, name: str) -> bool:
        try:
            build(description, self._target, [name])
        except CompileError:
            return False
        return True

    def _load_image(self, built: Build) -> LoadedImage:
        try:
            image = LoadedImage(built, *self._backend.load_module(built.image))
        except CompileError as error:
            error.diagnostics = error.diagnostics or parse_log(error.log)
            raise
        self._images[weakref.ref(image, self.unused.append)] = image.handle
        return image
