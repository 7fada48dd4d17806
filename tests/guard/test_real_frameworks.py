"""The frameworks' own objects, as far as they exist without a GPU."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

from gpusched import ArgumentError
from gpusched import ValidationCode as Code
from gpusched._describe.access import READ, READWRITE, read, strided
from gpusched._guard.arrays import BFLOAT16, NeedsExport, inspect, lifetime_of
from gpusched._guard.deferred import capture, export
from gpusched._guard.rules import Rules
from gpusched._guard.views import Place
from guard.array_fakes import CPU, DEVICE, GPU, as_tuples, bind, binder, refusal


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices("cpu")[0]):
        yield jax


def test_cupy_arrays_are_read_through_their_own_attributes(monkeypatch):
    cupy = pytest.importorskip("cupy")
    stream = SimpleNamespace(ptr=0x50)
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda device: stream)
    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(DEVICE, 96, None, 0), 0)
    grid = cupy.ndarray((4, 6), "f4", memory)

    target, row = binder("float*"), grid[1]
    by_the_rules = target.bind((row,))
    with monkeypatch.context() as patch:
        patch.delattr(Rules, "bind")
        by_the_short_way = target.bind((row,))
    for bound in by_the_rules, by_the_short_way:
        assert as_tuples(bound.spans)[0][:3] == (DEVICE + 24, DEVICE + 48, READWRITE)
        assert bound.producers == ((0x50, stream),)
    assert refusal("float*", grid.T).code is Code.ARRAY_LAYOUT
    assert as_tuples(bind("float*", strided(grid[::-1])).spans)[0][:2] == (DEVICE, DEVICE + 96)


def test_a_cpu_tensor_is_staged_from_its_own_memory(torch):
    tensor = torch.zeros(6)
    (host,) = bind("float*", tensor[2:]).staged
    host.view.host[:] = 7
    assert tensor.tolist() == [0, 0, 7, 7, 7, 7]


def test_a_bfloat16_tensor_is_not_half(torch):
    tensor = torch.full((4,), 1.5, dtype=torch.bfloat16)
    view = bind("nv_bfloat16*", tensor).staged[0].view
    assert (view.dtype, view.host.tobytes()) == (BFLOAT16, b"\xc0\x3f" * 4)
    assert "holds bfloat16. Convert it with .to(torch.float16)" in str(refusal("half*", tensor))


def test_a_type_that_numpy_lacks_is_named_and_binds_to_void(torch):
    tensor = torch.zeros(4, dtype=torch.float8_e4m3fn)
    assert "holds float8_e4m3fn" in str(refusal("unsigned char*", tensor))
    assert bind("void*", tensor).staged[0].view.nbytes == 4


def test_a_tensor_that_needs_gradients_is_read_but_not_written(torch):
    weights = torch.nn.Parameter(torch.ones(4))
    assert bind("const float*", weights).staged[0].access == READ
    assert "x.detach()" in str(refusal("float*", weights))
    assert bind("float*", weights.detach()).staged[0].view.address == weights.data_ptr()


def test_autograd_refuses_a_saved_tensor_that_a_kernel_may_have_written(torch):
    weights, x = torch.ones(2, requires_grad=True), torch.ones(4)
    loss = (weights * x[:2]).sum()
    bind("const float*, float*", x, read(x))
    loss.backward(retain_graph=True)
    bind("float*", x[2:])
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()
    with torch.inference_mode():
        assert bind("float*", torch.ones(2)).staged


def with_freed_storage(torch):
    tensor = torch.ones(8)[2:]
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda torch: torch.ones(2, 3).T, ".contiguous()"),
        (lambda torch: torch.ones(1).expand(3), ".contiguous()"),
        (lambda torch: torch.ones(2, dtype=torch.cfloat).conj(), "resolve_conj"),
        (lambda torch: torch.ones(1, dtype=torch.cfloat).conj().imag, "resolve_neg"),
        (lambda torch: torch.eye(2).to_sparse(), "to_dense"),
        (lambda torch: torch.eye(2).to_sparse_csr(), "to_dense"),
        (lambda torch: torch.nested.nested_tensor([torch.ones(2)]), "nested"),
        (lambda torch: torch.ones(2, device="meta"), "meta device"),
        (with_freed_storage, "no memory behind"),
    ],
)
def test_a_tensor_whose_memory_is_not_its_elements_is_refused(torch, monkeypatch, make, words):
    assert words in str(refusal("const void*", make(torch)))

    # On a device numbered as PyTorch numbers the host, these tensors are tried the short way.
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: 0, raising=False)
    target = binder("const void*", place=Place(-1, True, "fake", None, None))
    for dtype in torch.float, torch.cfloat:
        sound = torch.ones(8, dtype=dtype)[2:]
        assert target.bind((sound,)).staged
        (span,) = target.bind((sound,)).spans
        assert (span.start, span.end) == (sound.data_ptr(), sound.data_ptr() + sound.nbytes)
    with pytest.raises(ArgumentError, match=re.escape(words)):
        target.bind((make(torch),))


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float8_e5m2", "float32", "complex128"])
def test_the_short_way_finds_the_bytes_of_any_contiguous_tensor(torch, monkeypatch, dtype):
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: 0, raising=False)
    target = binder("void*", place=Place(-1, True, "fake", None, None))
    x = torch.zeros(4, 1, 6, dtype=getattr(torch, dtype))
    target.bind((x,))
    for view in x, x[1:3], x[2, 0, 5], x[1:2, :, 2:], x.transpose(0, 1), x[::4]:
        (span,) = target.bind((view,)).spans
        assert (span.start, span.end) == (view.data_ptr(), view.data_ptr() + view.nbytes)
    for view in x[:, :, 2:], x[::2], x[:, 0, 0]:
        with pytest.raises(ArgumentError, match="contiguous"):
            target.bind((view,))


def test_the_owner_holds_storage_that_its_tensor_gives_up(torch):
    tensor = torch.ones(4)
    owner = inspect(tensor, CPU, "x").owner
    watch = lifetime_of(owner)
    tensor.data = torch.zeros(4)
    assert watch() is not None
    del owner
    assert watch() is None


def test_a_tensors_allocation_outlives_the_view_that_was_passed(torch):
    tensor = torch.ones(4)
    watch = lifetime_of(inspect(tensor[1:], CPU, "x").owner)
    assert watch().data_ptr() == tensor.data_ptr()


def test_a_tensor_is_not_a_scalar(torch):
    assert "x.item()" in str(refusal("int", torch.tensor(3)))


@pytest.mark.parametrize(("ctype", "dtype"), [("float", "float32"), ("nv_bfloat16", "bfloat16")])
def test_a_ready_jax_array_binds_at_once_for_reading(jax, ctype, dtype):
    array = jax.numpy.arange(4, dtype=dtype).block_until_ready()
    host = bind(f"{ctype}*", read(array)).staged[0].view.host
    np.testing.assert_array_equal(host, np.asarray(array), strict=True)

    error = refusal(f"{ctype}*", array)
    assert error.code is Code.ARRAY_READ_ONLY
    assert "JAX" in str(error)


def test_a_bound_jax_array_survives_being_deleted(jax):
    array = jax.numpy.full(1 << 20, 3.0).block_until_ready()
    view = inspect(array, GPU, "x")
    array.delete()
    jax.numpy.full(1 << 20, 4.0).block_until_ready()
    assert (view.host == 3).all()
    assert "deleted" in str(refusal("const float*", array))


def test_a_pending_jax_array_is_left_for_export(jax, monkeypatch):
    array = jax.numpy.arange(4.0)
    monkeypatch.setattr(type(array), "is_ready", lambda self: False)

    assert capture((array,), GPU)[0] is array
    with pytest.raises(NeedsExport):
        binder("const float*").bind((array,))
    (host,) = bind("const float*", *export((array,), GPU, 0x50)).staged
    assert (host.view.host.tolist(), host.view.writable) == ([0, 1, 2, 3], False)


def test_a_jax_tracer_gets_an_error_of_ours(jax):
    errors = []
    jax.jit(lambda x: errors.append(refusal("const float*", x)))(jax.numpy.ones(2))
    assert errors[0].code is Code.ARGUMENT_TYPE
