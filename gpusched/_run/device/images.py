"""Building a module's images, and loading them on the device. All of it blocks."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, NamedTuple

from ..._compile import Build, Target, build, element_type, parse_log
from ..._describe.errors import CompileError
from ..._describe.info import KernelInfo
from ..._describe.kernel import Kernel, Module, TritonModule
from ..._describe.parameters import CType
from ..._describe.reconcile import reconcile
from ..._guard.views import Place
from ..._triton.compiling import build_specialization
from ...backend import Capability
from ..plugins.choice import Chosen
from .kernels import LoadedKernel
from .starting_values import fill_variables

Quiet = Callable[[], AbstractContextManager[object]]


class LoadedImage:
    """An image on the device. It may be unloaded once no launch, batch or variable holds this."""

    def __init__(self, built: Build, handle: Any, log: str) -> None:
        self.build = built
        self.handle = handle
        self.log = log
        self.is_exported = False  # a framework has been given one of its variables
        self.element_types: dict[str, CType | None] = {}  # of the variables asked for, by symbol


class Variable(NamedTuple):
    address: int
    nbytes: int
    element: CType | None
    image: LoadedImage  # which keeps it there


class LoadedModule:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.images: list[LoadedImage] = []  # more than one only for late template instances


class Images:
    def __init__(
        self, chosen: Chosen, place: Place, on_unused: Callable[[], object], quiet_moment: Quiet
    ) -> None:
        """`on_unused` is called by a finalizer, when there is something for `unload_unused`."""
        self._chosen = chosen
        self._backend = chosen.backend
        self._place = place
        self._on_unused = on_unused
        self._quiet_moment = quiet_moment
        device, takes_cubin = chosen.device, Capability.CUBIN in chosen.backend.capabilities
        self._target = Target(device.compute_capability, device.driver_version, takes_cubin)
        self._handles: dict[weakref.ref[LoadedImage], Any] = {}
        self.unused: deque[weakref.ref[LoadedImage]] = deque()

    def unload_unused(self) -> None:
        while self.unused:
            self._backend.unload_module(self._handles.pop(self.unused.pop()))

    def close(self) -> None:
        """An image stays loaded if a framework has been given one of its variables."""
        for reference, handle in list(self._handles.items()):
            image = reference()
            if image is None or not image.is_exported:
                self._backend.unload_module(handle)
        self._handles.clear()

    def find_variable(self, module: LoadedModule, description: Module, name: str) -> Variable:
        with module.lock:
            if not module.images:
                module.images.append(self._load_image(self._first_build(description, [])))
        image = module.images[0]
        symbol = image.build.variable(name)
        if symbol not in image.element_types:
            kernels = list(image.build.entries)
            image.element_types[symbol] = element_type(description, self._target, kernels, symbol)
        address, nbytes = self._backend.find_variable(image.handle, symbol)
        return Variable(address, nbytes, image.element_types[symbol], image)

    def load_kernel(self, module: LoadedModule, kernel: Kernel) -> LoadedKernel:
        with module.lock:
            built, image = self._image_with(module, kernel)
        entry = built.entries[kernel.name]
        parameters, unchecked = reconcile(kernel.name, kernel._declared, entry.parameters)
        symbol = image.build.own_symbol(entry.symbol) or entry.symbol
        function, attributes = self._backend.find_function(image.handle, symbol)
        needs = entry.needs
        if self._backend.exact_allocations:  # it checks bounds, and will name the very access
            needs = replace(needs, dynamic_shared=False)
        info = KernelInfo.from_attributes(
            attributes,
            name=kernel.name,
            symbol=symbol,
            parameters=parameters,
            unchecked=unchecked,
            spill_store_bytes=entry.usage and entry.usage.spill_store_bytes,
            spill_load_bytes=entry.usage and entry.usage.spill_load_bytes,
            required_block=entry.required_block,
            max_cluster_rank=entry.max_cluster_rank,
            needs=needs,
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
            if image.build.own_symbol(built.entries[kernel.name].symbol):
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
        if isinstance(description, TritonModule):
            return build_specialization(description, self._target)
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
            with self._quiet_moment():
                image = LoadedImage(built, *self._backend.load_module(built.image))
        except CompileError as error:
            error.diagnostics = error.diagnostics or parse_log(error.log)
            raise
        self._handles[weakref.ref(image, self._dropped)] = image.handle
        if built.starting_values:
            fill_variables(self._backend, image.handle, built.starting_values)
        return image

    def _dropped(self, reference: weakref.ref[LoadedImage]) -> None:
        self.unused.append(reference)
        self._on_unused()
