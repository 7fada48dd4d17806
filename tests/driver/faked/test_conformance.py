from functools import partial

import pytest

from gpusched.testing import BackendConformance
from gpusched_driver import create_backend


class TestDriver(BackendConformance):
    @pytest.fixture
    def backend_factory(self, pump_name):
        return partial(create_backend, pump=pump_name)
