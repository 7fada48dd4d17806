"""The pump and the fake are both written without cuda.h, so they could share a mistake."""

import pytest

from driver import fake


def test_the_pumps_declarations_match_the_cuda_header(compiler, tmp_path):
    headers = pytest.importorskip("cuda.pathfinder").find_nvidia_header_directory("cudart")
    if headers is None:
        pytest.skip("needs cuda.h")
    includes = [f"-I{headers}", f"-I{fake.NATIVE}"]
    assert fake.compile_cpp(tmp_path / "abi.o", *includes, "-c", fake.HERE / "abi.cpp").exists()
