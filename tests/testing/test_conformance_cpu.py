import pytest

from gpusched.testing import BackendConformance, FaultyBackend

pytest.importorskip("llvmlite")


class TestCpu(BackendConformance):
    @pytest.fixture
    def backend_factory(self):
        return "cpu"


class TestFaultyWithNothingInjected(BackendConformance):
    @pytest.fixture
    def backend_factory(self):
        return FaultyBackend
