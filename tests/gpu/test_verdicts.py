"""Launches that no record holds, judged by the validator and then by the live driver.

Every kernel is given `n` of 0 and returns at once, so no launch can fault or hang.
"""

import ctypes
import random
from collections import Counter
from dataclasses import replace
from math import prod

import pytest

from gpusched import DeviceInfo, KernelInfo
from gpusched._describe.attributes import LaunchAttributes, encode
from gpusched.validation import LaunchConfig, max_cooperative_grid, occupancy
from guard.verdicts import DEVICE, DIRECTIVES, KERNELS, is_legal

pytestmark = pytest.mark.gpu

cuda = pytest.importorskip("cuda.bindings.driver")
nvrtc = pytest.importorskip("cuda.bindings.nvrtc")

NONE = LaunchAttributes()


def call(function, *arguments):
    status, *results = function(*arguments)
    assert status == 0, f"{function.__name__}: {status!r}"
    return results[0] if results else None


def compile_image(source, compute_capability):
    if source.startswith(".version"):
        return source.encode() + b"\0"

    program = call(nvrtc.nvrtcCreateProgram, source.encode(), b"k.cu", 0, [], [])
    call(nvrtc.nvrtcCompileProgram, program, 1, [b"-arch=sm_%d%d" % compute_capability])
    cubin = bytearray(call(nvrtc.nvrtcGetCUBINSize, program))
    call(nvrtc.nvrtcGetCUBIN, program, cubin)
    call(nvrtc.nvrtcDestroyProgram, program)
    return bytes(cubin)


def as_launch_config(config):
    encoded, attributes = encode(config.attrs), []
    for start in range(0, len(encoded), 72):
        attributes.append(cuda.CUlaunchAttribute())
        ctypes.memmove(attributes[-1].getPtr(), encoded[start : start + 72], 72)

    result = cuda.CUlaunchConfig()
    result.gridDimX, result.gridDimY, result.gridDimZ = config.grid
    result.blockDimX, result.blockDimY, result.blockDimZ = config.block
    result.sharedMemBytes = config.shared_bytes
    if attributes:
        result.attrs = attributes
    result.numAttrs = len(attributes)
    return result


class LiveKernel:
    """A kernel loaded through cuda-python alone, and the driver's answers about it."""

    def __init__(self, name, device):
        image = compile_image(KERNELS[name]["source"], device.compute_capability)
        self.module = call(cuda.cuModuleLoadData, image)
        self.function = call(cuda.cuModuleGetFunction, self.module, b"k")
        attributes = {
            key: call(cuda.cuFuncGetAttribute, self._attribute(key), self.function)
            for key in KERNELS[name]["attributes"]
        }
        self.info = KernelInfo.from_attributes(attributes, name=name, **DIRECTIVES.get(name, {}))
        self.most_shared = device.max_shared_bytes_per_block_optin - self.info.static_shared_bytes
        self._set("MAX_DYNAMIC_SHARED_SIZE_BYTES", self.most_shared)

    def launch(self, config):
        self._set("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", int(config.attrs._non_portable))
        arguments = (0, 0), (ctypes.c_void_p, ctypes.c_int)
        [status] = cuda.cuLaunchKernelEx(as_launch_config(config), self.function, arguments, 0)
        call(cuda.cuCtxSynchronize)
        return status

    def blocks_per_sm(self, config):
        query = cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor
        return call(query, self.function, prod(config.block), config.shared_bytes)

    def active_clusters(self, config):
        if not (config.attrs._cluster or self.info.required_cluster):
            return None
        self._set("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)
        ordinary = as_launch_config(replace(config, attrs=config.attrs.cooperative(False)))
        return call(cuda.cuOccupancyMaxActiveClusters, self.function, ordinary)

    def _set(self, name, value):
        call(cuda.cuFuncSetAttribute, self.function, self._attribute(name), value)

    @staticmethod
    def _attribute(name):
        return getattr(cuda.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")


@pytest.fixture(scope="module")
def device():
    call(cuda.cuInit, 0)
    handle = call(cuda.cuDeviceGet, 0)
    attributes = {}
    for name in DEVICE["attributes"]:
        if attribute := getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}", None):
            status, value = cuda.cuDeviceGetAttribute(attribute, handle)
            if status == 0:
                attributes[name] = value

    info = DeviceInfo.from_attributes(attributes, driver_version=call(cuda.cuDriverGetVersion))
    if info.compute_capability < (9, 0):
        pytest.skip("the kernels use clusters")

    call(cuda.cuCtxPushCurrent, call(cuda.cuDevicePrimaryCtxRetain, handle))
    yield info
    call(cuda.cuCtxPopCurrent)
    call(cuda.cuDevicePrimaryCtxRelease, handle)


@pytest.fixture(scope="module")
def kernels(device):
    loaded = {name: LiveKernel(name, device) for name in KERNELS}
    yield loaded
    for kernel in loaded.values():
        call(cuda.cuModuleUnload, kernel.module)


def near(rng, limit):
    return max(0, limit + rng.choice([-1, 0, 0, 1]))


def draw_block(rng, info):
    if info.required_block:  # never (1, 1, 1), the one mismatch that the driver lets through
        return rng.choice([info.required_block] * 6 + [(8, 16, 1), (64, 1, 1), (128, 2, 1)])
    return rng.choice(
        [
            *[(rng.randint(1, info.max_threads_per_block), 1, 1)] * 3,
            (near(rng, info.max_threads_per_block), 1, 1),
            (rng.choice([32, 64, 96, 128]), 1, 1),
            (rng.randint(0, 24), rng.randint(1, 12), rng.randint(1, 3)),
            (rng.randint(1, 2), 1, near(rng, 64)),
        ]
    )


def draw_launch(rng, kernel, device):
    info, attrs = kernel.info, NONE
    block = draw_block(rng, info)
    shared = rng.choice(
        [0, 0, rng.randrange(20_000), rng.randrange(240_000), near(rng, kernel.most_shared)]
    )

    cluster = info.required_cluster
    if rng.random() < 0.35:
        cluster = rng.choice([(rng.randint(1, 18), 1, 1), [rng.randint(1, 3) for _ in "xyz"]])
        attrs = attrs.cluster(*cluster, non_portable=rng.random() < 0.5)
    x, y, z = cluster or (1, 1, 1)
    grid = [x * rng.randint(1, 9), y * rng.randint(1, 3), z * rng.randint(1, 2)]

    if rng.random() < 0.3 and 0 not in block:
        active = None
        if is_legal(probe := LaunchConfig(grid, block, shared, attrs), info, device):
            active = kernel.active_clusters(probe)
        most = max_cooperative_grid(
            info, device, block, shared, cluster=cluster, active_clusters=active
        )
        grid, attrs = [x * near(rng, most // (x * y * z)), y, z], attrs.cooperative()
    elif rng.random() < 0.2:
        grid = [x, y, z]
        grid[rng.randrange(3)] = rng.choice([0, 5, 65534, 65535, 65536])
    return LaunchConfig(grid, block, shared, attrs)


def test_validator_and_occupancy_agree_with_the_live_driver(device, kernels):
    rng, wrong, seen = random.Random(2027), [], Counter()
    for _ in range(3000):
        kernel = rng.choice(list(kernels.values()))
        config, info = draw_launch(rng, kernel, device), kernel.info

        # The query about clusters fails for a launch that breaks any other rule.
        legal = is_legal(config, info, device)
        if legal:
            legal = is_legal(config, info, device, kernel.active_clusters(config))

        status = kernel.launch(config)
        seen[legal] += 1
        if legal != (status == 0):
            wrong.append(f"{info.name} {config}: legal is {legal}, the driver said {status!r}")
        elif legal:
            ours = occupancy(info, device, config.block, config.shared_bytes)
            if ours != (drivers := kernel.blocks_per_sm(config)):
                wrong.append(f"{info.name} {config}: occupancy {ours}, the driver's {drivers}")

    assert not wrong, f"{len(wrong)} disagreements:\n" + "\n".join(wrong[:25])
    assert min(seen[True], seen[False]) > 750


def test_a_preferred_cluster_that_the_validator_passes_is_launched(device, kernels):
    config = LaunchConfig(8, 32, attrs=NONE.cluster(2).preferred_cluster(4))
    assert is_legal(config, kernels["plain"].info, device)
    assert kernels["plain"].launch(config) == cuda.CUresult.CUDA_SUCCESS
