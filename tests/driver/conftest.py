import os
import shutil
import sys

import pytest

from driver import fake

# Those run in a child process, so that this one goes on seeing the machine's own driver, or none.
collect_ignore = [] if fake.LIBRARY_VARIABLE in os.environ else ["faked"]


@pytest.fixture(scope="session")
def compiler():
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("needs Linux and g++")


@pytest.fixture(scope="session")
def libcuda(compiler, tmp_path_factory):
    pytest.importorskip("cuda.bindings")
    return fake.build(tmp_path_factory.mktemp("libcuda"))
