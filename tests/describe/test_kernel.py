import os
import pickle
import subprocess
import sys
import weakref
from pathlib import Path

import pytest

from gpusched import UnsupportedFeature, ValidationCode, ValidationError
from gpusched._describe.attributes import LaunchAttributes
from gpusched._describe.kernel import Kernel, Module
from gpusched._describe.sources import MAX_BYTES

SOURCE = "// é\n__global__ void k(float* x, int n) {}\n"


def test_kernels_are_equal_by_value():
    kernel = Kernel(SOURCE, "k", options=["-DN=1"])
    assert {kernel, Module(SOURCE, options=("-DN=1",)).kernel("k")} == {kernel}


def test_every_part_of_a_description_is_in_its_key():
    kernels = [
        Kernel(SOURCE, "k"),
        Kernel(SOURCE + " ", "k"),
        Kernel(SOURCE, "j"),
        Kernel(SOURCE, "k", options=["-DA", "-DB"]),
        Kernel(SOURCE, "k", options=["-DA -DB"]),
        Kernel(SOURCE, "k", signature="float x[n], int n"),
        Kernel.from_ptx(SOURCE, "k"),
        Kernel.from_ptx(SOURCE, "k", optimization_level=0),
        Kernel.from_ptx(SOURCE, "k", max_registers=90),
        Kernel.from_ptx(SOURCE, "k", target=90),
        Kernel.from_cubin(SOURCE.encode(), "k"),
    ]
    assert len({kernel._key for kernel in kernels}) == len(set(kernels)) == len(kernels)


def test_defaults_make_a_new_kernel_that_shares_the_compile():
    plain = Kernel(SOURCE, "k")
    attrs = LaunchAttributes().cooperative()
    tuned = plain.with_defaults(block=[8, 8], shared_bytes=64).with_defaults(attrs=attrs)

    assert (plain._block, plain._shared_bytes, plain._attrs) == (None, 0, None)
    assert (tuned._block, tuned._shared_bytes, tuned._attrs) == ((8, 8, 1), 64, attrs)
    assert tuned != plain
    assert tuned._key == plain._key
    assert tuned.module is plain.module


def test_a_kernel_survives_pickling():
    kernel = Kernel(SOURCE, "k", signature="float x[n], int n").with_defaults(block=64)
    copy = pickle.loads(pickle.dumps(kernel))
    assert copy == kernel
    assert (copy.name, copy.signature, copy._declared) == ("k", kernel.signature, kernel._declared)


def test_a_module_remembers_the_names_asked_for():
    module = Module(SOURCE)
    for name in "b<int>", "a", "b<int>":
        module.kernel(name)
    assert module._requested == ["b<int>", "a"]
    assert weakref.ref(module)() == Module(SOURCE)


def test_reprs_are_short():
    kernel = Kernel(SOURCE * 1000, "k" * 1000)
    assert len(repr(kernel)) < 100
    assert repr(kernel.module).startswith("<Module of C++ ")


def test_describing_a_kernel_imports_no_cuda_package():
    script = """
import sys
import gpusched._compile
from gpusched._describe.kernel import Kernel
Kernel("source", "k")
assert not {"cuda.bindings", "cuda.pathfinder", "cupy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("saved", ["\ufeff" + SOURCE, SOURCE.replace("\n", "\r\n"), SOURCE + "\0"])
def test_a_bom_crlf_or_terminator_changes_nothing(saved):
    assert Module(saved) == Module(SOURCE)
    assert Module.from_ptx(saved.encode()) == Module.from_ptx(SOURCE)


def test_a_file_is_read_at_once_and_known_by_its_suffix(tmp_path):
    for name in "k.PTX", "k.cubin", "k.cu":
        (tmp_path / name).write_bytes(SOURCE.encode())
    assert Module.from_file(tmp_path / "k.PTX") == Module.from_ptx(SOURCE)
    assert Module.from_file(tmp_path / "k.cubin") == Module.from_cubin(SOURCE.encode())

    kernel = Kernel.from_file(str(tmp_path / "k.cu"), "k")
    (tmp_path / "k.cu").unlink()
    assert kernel.module._code == SOURCE.encode()
    assert repr(kernel) == "<Kernel k of k.cu>"


@pytest.mark.parametrize(
    ("name", "make", "expected"),
    [
        ("k.cu", lambda path: None, "Cannot read .*k.cu: No such file"),
        ("k.cu", Path.mkdir, "not a regular file"),
        ("k.cu", os.mkfifo, "not a regular file"),
        ("k.txt", Path.touch, r"from_file reads \.cu, "),
        ("k.cu", lambda path: path.write_text(SOURCE, "utf-16"), "save a UTF-16 file as UTF-8"),
        ("k.cu", lambda path: (path.touch(), os.truncate(path, 1 << 36)), "limit of 16 MiB"),
    ],
)
def test_a_file_that_cannot_be_used_is_explained(tmp_path, name, make, expected):
    make(tmp_path / name)
    with pytest.raises(ValidationError, match=expected):
        Module.from_file(tmp_path / name)


@pytest.mark.parametrize(
    ("describe", "code", "expected"),
    [
        (lambda: Kernel(Path("k.cu"), "k"), "source", "use from_file"),
        (lambda: Kernel("a\n'\0'", "k"), "source", "NUL character on line 2"),
        (lambda: Kernel(" " * (MAX_BYTES["C++"] + 1), "k"), "source", "limit of 16 MiB"),
        (lambda: Kernel.from_cubin("text", "k"), "source", "must be bytes, not str"),
        (lambda: Kernel.from_file(3, "k"), "source", "takes a path"),
        (lambda: Kernel(SOURCE, "k\0"), "source", "has a NUL character"),
        (lambda: Kernel("k", SOURCE), "source", "after the source"),
        (lambda: Kernel(SOURCE, "k" * 20000), "source", "more than 16384 characters"),
        (lambda: Kernel(SOURCE, ""), "source", "name must be"),
        (lambda: Kernel(SOURCE, b"k"), "source", "name must be"),
        (lambda: Kernel(SOURCE, "k", options="-G -DN"), "option", r"options=\['-G', '-DN'\]"),
        (lambda: Kernel(SOURCE, "k", options=None), "option", "list of strings"),
        (lambda: Kernel(SOURCE, "k", options=[3]), "option", "one is 3"),
        (lambda: Kernel(SOURCE, "k", options=["-D\0"]), "option", "no NUL"),
        (lambda: Kernel.from_ptx("", "k", optimization_level=5), "option", "from 0 to 4"),
        (lambda: Kernel.from_ptx("", "k", max_registers=True), "option", "from 1 to 255"),
        (lambda: Kernel.from_ptx("", "k", target="sm_90"), "option", "90 for sm_90"),
        (lambda: Kernel(SOURCE, "k", signature=["int n"]), "signature", "is a string"),
        (lambda: Kernel(SOURCE, "k", signature="float x[m], int n"), "signature", "m"),
        (lambda: Kernel.from_cupy(SOURCE), "source", "takes a cupy.RawKernel"),
    ],
)
def test_a_bad_description_is_refused_at_once(describe, code, expected):
    with pytest.raises(ValidationError, match=expected) as caught:
        describe()
    assert caught.value.code is ValidationCode(code)


def test_a_cupy_kernel_is_taken_over_with_cupys_own_options():
    cupy = pytest.importorskip("cupy")
    raw = cupy.RawKernel(SOURCE, "k", ("-DN=1", "--ftz=false"), enable_cooperative_groups=True)
    options = ["-DN=1", "-ftz=true", "--device-as-default-execution-space"]
    expected = Kernel(SOURCE, "k", options=options)
    assert Kernel.from_cupy(raw) == expected.with_defaults(attrs=LaunchAttributes().cooperative())


@pytest.mark.filterwarnings("ignore")
def test_cupys_other_ways_of_compiling_have_their_like():
    cupy = pytest.importorskip("cupy")
    by_nvcc = Kernel(SOURCE, "k", options=["-ftz=true"], compiler="nvcc")
    assert Kernel.from_cupy(cupy.RawKernel(SOURCE, "k", backend="nvcc")) == by_nvcc
    plain = Kernel.from_cupy(cupy.RawKernel(SOURCE, "k"))
    assert Kernel.from_cupy(cupy.RawKernel(SOURCE, "k", jitify=True)) == plain
    with pytest.raises(UnsupportedFeature, match="translate_cucomplex"):
        Kernel.from_cupy(cupy.RawKernel(SOURCE, "k", translate_cucomplex=True))
