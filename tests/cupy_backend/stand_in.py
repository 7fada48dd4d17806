"""The calls that would reach a GPU, answered in Python. The rest of CuPy is the real thing."""

import ctypes
import itertools
import threading
from types import SimpleNamespace

import cupy
from cuda.bindings import driver

from gpusched_cupy._kernels import LoadedKernel
from guard.verdicts import DEVICE

OK, INVALID = driver.CUresult(0), driver.CUresult(1)
CONTEXT = 0xC0
STATIC_SHARED = 16
BLOCKS_PER_SM = 2


class DriverError(cupy.cuda.driver.CUDADriverError):
    def __init__(self, status):  # the real one asks the driver for its text
        self.status = status


class Thread(threading.local):
    def __init__(self):
        self.contexts = []
        self.capture_mode = "global"
        self.stream = None


class StandIn:
    """Work runs as it is issued. `failing` maps a call's name to the code that it fails with."""

    def __init__(self, patch):
        self.failing = {}
        self.calls = []
        self.launches = []
        self.modules = {}
        self.opt_ins = {}
        self.blocks_under = []
        self.thread = Thread()
        self.driver_version = 99000
        self.event_code = 0
        self._handles = itertools.count(0x1000)
        self._pinned = {}
        self._replace_bindings(patch)
        self._replace_calls(patch)
        self._replace_classes(patch)

    def _replace_bindings(self, patch):
        function_attributes = {"MAX_THREADS_PER_BLOCK": 1024, "NUM_REGS": 8}
        function_attributes["SHARED_SIZE_BYTES"] = STATIC_SHARED

        def answering(known):
            def get(attribute, _):
                value = known.get(attribute.name.partition("_ATTRIBUTE_")[2])
                return (INVALID, None) if value is None else (OK, value)

            return get

        def exchange_mode(mode):
            former, self.thread.capture_mode = self.thread.capture_mode, mode
            return OK, former

        def failing(name, answer):
            def call(*arguments):
                if name in self.failing:
                    return driver.CUresult(self.failing[name]), None
                return answer(*arguments)

            return call

        for name, answer in {
            "cuInit": lambda _: (OK,),
            "cuDriverGetVersion": lambda: (OK, self.driver_version),
            "cuGetErrorString": lambda _: (OK, b"in the driver's words"),
            "cuDeviceGetCount": lambda: (OK, 2),
            "cuDeviceGet": lambda index: (OK, index),
            "cuDeviceGetName": lambda size, _: (OK, b"Stand-in\0".ljust(size, b"?")),
            "cuDeviceTotalMem": lambda _: (OK, 1 << 30),
            "cuDeviceGetAttribute": answering(DEVICE["attributes"]),
            "cuFuncGetAttribute": answering(function_attributes),
            "cuDevicePrimaryCtxRetain": lambda device: (OK, CONTEXT + device),
            "cuCtxPushCurrent": lambda context: (OK, self.thread.contexts.append(context)),
            "cuCtxPopCurrent": lambda: (OK, self.thread.contexts.pop()),
            "cuCtxGetStreamPriorityRange": lambda: (OK, 0, -5),
            "cuThreadExchangeStreamCaptureMode": exchange_mode,
            "cuStreamIsCapturing": lambda _: (OK, 0),
            "cuModuleLoadDataEx": self._load,
        }.items():
            patch.setattr(driver, name, failing(name, answer))

    def _load(self, code, count, options, values):
        settings = dict(zip((option.name[7:] for option in options), values, strict=True))
        assert code.endswith(b"\0") and count == len(settings)
        if b"nonsense" in code:
            settings["ERROR_LOG_BUFFER"][:10] = b"ptxas: no."
            return driver.CUresult.CUDA_ERROR_INVALID_PTX, None
        settings["INFO_LOG_BUFFER"][:11] = b"ptxas: yes."
        self.modules[handle := next(self._handles)] = settings
        return OK, handle

    def _replace_calls(self, patch):
        def check_status(code):
            if code:
                raise DriverError(code)

        def host_alloc(nbytes, _):
            buffer = ctypes.create_string_buffer(nbytes)
            self._pinned[ctypes.addressof(buffer)] = buffer
            return ctypes.addressof(buffer)

        patch.setattr(cupy.cuda.driver, "check_status", check_status)
        patch.setattr(cupy.cuda.driver, "CUDADriverError", DriverError)
        for name, effect in {
            "moduleUnload": self.modules.pop,
            "funcSetAttribute": lambda _, attribute, value: self.opt_ins.update({attribute: value}),
            "occupancyMaxActiveBlocksPerMultiprocessor": lambda *_: BLOCKS_PER_SM,
        }.items():
            patch.setattr(cupy.cuda.driver, name, self._call(name, effect, DriverError))
        for name, effect in {
            "streamCreateWithPriority": lambda *_: next(self._handles),
            "eventCreateWithFlags": lambda _: next(self._handles),
            **dict.fromkeys(["streamDestroy", "eventDestroy"], lambda _: None),
            **dict.fromkeys(["eventRecord", "streamWaitEvent"], lambda *_: None),
            "eventQuery": lambda _: self.event_code,
            "eventElapsedTime": lambda *_: 250.0,
            "hostAlloc": host_alloc,
            "freeHost": self._pinned.pop,
            "memcpyAsync": lambda to, source, nbytes, *_: ctypes.memmove(to, source, nbytes),
            "memsetAsync": lambda to, value, nbytes, _: ctypes.memset(to, value, nbytes),
        }.items():
            patch.setattr(cupy.cuda.runtime, name, self._call(name, effect))

    def _call(self, name, effect, error=cupy.cuda.runtime.CUDARuntimeError):
        def call(*arguments, **options):
            assert self.thread.contexts, f"{name} was called with no context"
            self.calls.append((name, *arguments))
            if name in self.failing:
                raise error(self.failing[name])
            return effect(*arguments, **options)

        return call

    def _replace_classes(self, patch):
        cuda = self

        def launch(grid, block, pointers, **options):
            # Only the first byte of each argument is sure to be there.
            first_bytes = [ctypes.string_at(pointer.ptr, 1) for pointer in pointers]
            cuda.launches.append(SimpleNamespace(grid=grid, block=block, first_bytes=first_bytes))
            vars(cuda.launches[-1]).update(options)

        class Module:
            ptr = 0

            def get_function(self, symbol):
                assert self.ptr in cuda.modules
                function = cuda._call("launchKernel", launch, DriverError)
                function.ptr, function.module = next(cuda._handles), self
                return function

        class Stream:
            def __init__(self, non_blocking=False):
                self.ptr = next(cuda._handles)

            done = property(lambda _: not cuda.event_code)

            def use(self):
                cuda.thread.stream = self

        class Block:
            def __init__(self, nbytes):
                if nbytes > 1 << 30:
                    raise cupy.cuda.memory.OutOfMemoryError(nbytes, 0)
                self._buffer = ctypes.create_string_buffer(nbytes)
                self.ptr = ctypes.addressof(self._buffer)
                cuda.blocks_under.append(cuda.thread.stream)

            def __del__(self):
                cuda.calls.append(("returned", getattr(self, "ptr", None)))

        default = Stream()
        pool = SimpleNamespace(
            malloc=Block, free_all_blocks=self._call("free_all_blocks", lambda _: None)
        )
        patch.setattr(cupy, "get_default_memory_pool", lambda: pool)
        patch.setattr(cupy.cuda, "get_current_stream", lambda: self.thread.stream or default)
        patch.setattr(cupy.cuda, "Stream", Stream)
        patch.setattr(cupy.cuda, "Module", Module)
        opt_in = property(fset=lambda _, nbytes: self.opt_ins.update(shared=nbytes))
        patch.setattr(LoadedKernel, "max_dynamic_shared_size_bytes", opt_in)
        patch.setattr(LoadedKernel, "shared_size_bytes", STATIC_SHARED)

    def called(self, name):
        return [call[1:] for call in self.calls if call[0] == name]
