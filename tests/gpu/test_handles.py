"""Arguments that lead to memory without being its address: tensor maps, textures and surfaces."""

import gc

import numpy as np
import pytest

from gpusched import ArgumentError, Kernel, Module, pointer, read, tensor_map, write

pytestmark = [pytest.mark.gpu, pytest.mark.anyio]

ONE = {"grid": 1, "block": 1}
LATE = 100_000_000

PAUSE = r"""
__device__ void pause(long long ns) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < ns);
}"""
TILES = Module(
    PAUSE
    + r"""
struct alignas(64) Map { unsigned long long opaque[16]; };
__global__ void fill(float* x, int n, long long ns) {
    pause(ns);
    for (int i = 0; i < n; i++) x[i] = i;
}
__global__ void load(float* out, const __grid_constant__ Map map, int row, int column, int n) {
    __shared__ alignas(1024) float tile[256];
    __shared__ alignas(8) unsigned long long barrier;
    unsigned to = __cvta_generic_to_shared(tile), bar = __cvta_generic_to_shared(&barrier);
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" :: "r"(bar) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"(bar), "r"(4 * n));
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];"
                 :: "r"(to), "l"(&map), "r"(column), "r"(row), "r"(bar) : "memory");
    asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0;"
                 " @!p bra again; }" :: "r"(bar) : "memory");
    for (int i = 0; i < n; i++) out[i] = tile[i];
}"""
)
TEXTURES = Module(
    PAUSE
    + r"""
__global__ void store(float* x, long long ns) { pause(ns); x[3] = 7; }
__global__ void fetch(float* out, cudaTextureObject_t t) { *out = tex1Dfetch<float>(t, 3); }
__global__ void paint(cudaSurfaceObject_t s, long long ns) { pause(ns); surf2Dwrite(7.f, s, 4, 2); }
__global__ void sample(float* out, cudaTextureObject_t t) { *out = tex2D<float>(t, 1, 2); }"""
)
FILL, LOAD = TILES.kernel("fill"), TILES.kernel("load")
STORE, FETCH, PAINT, SAMPLE = map(TEXTURES.kernel, ("store", "fetch", "paint", "sample"))
GRID = np.arange(16 * 64, dtype="f4").reshape(16, 64)


@pytest.fixture
async def hopper(sched):
    if sched.device_info.compute_capability < (9, 0):
        pytest.skip("needs the tensor memory accelerator")
    await sched.load(LOAD)
    return sched


async def tile(sched, described, row, column, shape):
    out = np.zeros(shape, "f4")
    await sched.launch(LOAD, out, described, row, column, out.size, **ONE)
    return out


async def test_a_tensor_map_waits_for_its_array_and_loads_a_tile_of_it(hopper):
    x = await hopper.zeros(GRID.shape, "float32")
    await hopper.submit(FILL, write(x), x.size, LATE, **ONE)
    described = tensor_map(read(x[2:, 8:]), box=(4, 16))
    del x
    gc.collect()
    assert (await tile(hopper, described, 1, 4, (4, 16)) == GRID[3:7, 12:28]).all()


async def test_the_options_of_a_tensor_map_reach_the_hardware(hopper):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(GRID).cuda()

    edge = await tile(hopper, tensor_map(x, box=(2, 8), oob_fill="nan"), 15, 60, (2, 8))
    assert (edge[0, :4] == GRID[15, 60:]).all()
    assert np.isnan(edge).sum() == 12

    stepped = tensor_map(x, box=(4, 8), element_strides=(2, 1), l2_promotion=128)
    assert (await tile(hopper, stepped, 0, 0, (2, 8)) == GRID[0:4:2, :8]).all()

    swizzled = await tile(hopper, tensor_map(x, box=(8, 32), swizzle="128B"), 0, 0, (8, 8, 4))
    for row in range(8):
        assert (swizzled[row, np.arange(8) ^ row].ravel() == GRID[row, :32]).all()


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((64,), "u1", {"box": 16}),
        ((1, 3), "f8", {"box": (1, 2)}),
        ((2, 2, 2, 2, 8), "bfloat16", {"box": (1, 1, 1, 1, 8)}),
        ((4, 4, 16), "f2", {"box": (2, 2, 16), "interleave": 32, "swizzle": 32}),
        ((4, 4, 8), "i2", {"box": (2, 2, 8), "interleave": "16B"}),
        ((256, 256), "f4", {"box": (8, 16), "data_type": "tfloat32", "swizzle": 64}),
    ],
)
async def test_the_driver_takes_the_tensor_maps_that_the_guard_passes(
    hopper, shape, dtype, options
):
    ignore = Kernel("struct alignas(64) M { char c[128]; }; __global__ void k(M) {}", "k")
    await hopper.launch(ignore, tensor_map(await hopper.zeros(shape, dtype), **options), **ONE)


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def cupy_texture(cupy, resource):
    runtime, texture = cupy.cuda.runtime, cupy.cuda.texture
    reading = texture.TextureDescriptor(
        (runtime.cudaAddressModeClamp,) * 2, runtime.cudaFilterModePoint
    )
    return texture.TextureObject(resource, reading)


def floats(cupy):
    kind = cupy.cuda.runtime.cudaChannelFormatKindFloat
    return cupy.cuda.texture.ChannelFormatDescriptor(32, 0, 0, 0, kind)


async def test_a_texture_waits_for_the_array_behind_it(sched, cupy):
    x, out = cupy.zeros(64, "f4"), np.zeros(1, "f4")
    resource = cupy.cuda.texture.ResourceDescriptor(
        cupy.cuda.runtime.cudaResourceTypeLinear, arr=x, chDesc=floats(cupy), sizeInBytes=x.nbytes
    )
    texture = cupy_texture(cupy, resource)
    await sched.load(FETCH)
    await sched.submit(STORE, x, LATE, **ONE)
    await sched.launch(FETCH, out, texture.ptr, **ONE)
    assert out[0] == 0, "a bare handle orders nothing"
    await sched.launch(FETCH, out, texture, **ONE)
    assert out[0] == 7
    with pytest.raises(ArgumentError, match="was given a texture object"):
        await sched.launch(FETCH, texture, texture, **ONE)


async def test_a_texture_waits_for_a_surface_of_the_same_array(sched, cupy):
    runtime, out = cupy.cuda.runtime, np.zeros(1, "f4")
    array = cupy.cuda.texture.CUDAarray(floats(cupy), 4, 4, flags=runtime.cudaArraySurfaceLoadStore)
    array.copy_from(np.zeros((4, 4), "f4"))
    resource = cupy.cuda.texture.ResourceDescriptor(runtime.cudaResourceTypeArray, cuArr=array)
    texture, surface = cupy_texture(cupy, resource), cupy.cuda.texture.SurfaceObject(resource)
    await sched.load(SAMPLE)
    await sched.submit(PAINT, surface, LATE, **ONE)
    del surface
    await sched.launch(SAMPLE, out, texture, **ONE)
    assert out[0] == 7


@pytest.fixture
def core_device():
    device = pytest.importorskip("cuda.core").Device()
    device.set_current()
    return device


async def test_the_textures_of_cuda_core_are_ordered_too(sched, core_device):
    texture = pytest.importorskip("cuda.core.texture")
    options = texture.OpaqueArrayOptions(
        shape=(4, 4), format="float32", num_channels=1, is_surface_load_store=True
    )
    resource = texture.ResourceDescriptor.from_opaque_array(
        core_device.create_opaque_array(options)
    )
    surface = core_device.create_surface_object(resource=resource)
    sampler, out = core_device.create_texture_object(resource=resource), np.zeros(1, "f4")
    await sched.load(SAMPLE)
    await sched.submit(PAINT, surface, LATE, **ONE)
    await sched.launch(SAMPLE, out, sampler, **ONE)
    assert out[0] == 7


async def test_a_memory_pointer_is_ordered_up_to_the_end_of_its_allocation(sched, cupy):
    x = cupy.zeros(8, "f4")
    await sched.submit(STORE, x.data + 8, LATE, **ONE)
    assert (await sched.to_host(x[5:6]))[0] == 7


async def test_a_buffer_of_cuda_core_is_bytes_of_any_type(sched, core_device):
    buffer = core_device.allocate(32, stream=core_device.default_stream)
    await sched.submit(STORE, buffer, LATE, **ONE)
    assert (await sched.to_host(buffer)).view("f4")[3] == 7
    buffer.close()
    with pytest.raises(ArgumentError, match="closed"):
        await sched.launch(STORE, buffer, 0, **ONE)


async def test_a_device_function_is_passed_by_its_address(sched):
    module = Module("""
        __device__ float halve(float x) { return x / 2; }
        __device__ float negate(float x) { return -x; }
        __device__ float (*table[2])(float) = {halve, negate};
        __global__ void apply(float* x, float (*f)(float)) { *x = f(*x); }""")
    x = np.full(1, 6, "f4")
    for address in await sched.to_host(await sched.symbol(module, "table", "uint64")):
        await sched.launch(module.kernel("apply"), x, pointer(address), **ONE)
    assert x[0] == -3
