from functools import partial

import pytest

from gpusched.testing import BackendConformance
from gpusched_driver import create_backend

pytestmark = pytest.mark.gpu


class TestDriver(BackendConformance):
    @pytest.fixture(params=["native", "threaded"])
    def backend_factory(self, request):
        return partial(create_backend, pump=request.param)


class TestCupy(BackendConformance):
    @pytest.fixture
    def backend_factory(self):
        pytest.importorskip("cupy")
        return "cupy"
