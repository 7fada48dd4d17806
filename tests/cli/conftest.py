import json
from typing import NamedTuple

import pytest

from gpusched import BackendUnavailable
from gpusched._cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        assert not self.err
        return json.loads(self.out)


@pytest.fixture
def gpusched_command(capsys, monkeypatch):
    """Run the command line in this process. An exception that escaped would be a traceback."""
    monkeypatch.setenv("CUDA_CACHE_DISABLE", "1")  # the demo sets it, and this undoes that

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture
def driver_raises(monkeypatch):
    """Give this machine, whatever it is, GPU backends that fail in one way."""

    def arrange(error):
        def create():
            raise error

        monkeypatch.setattr("gpusched_driver.create_backend", create)
        monkeypatch.setattr("gpusched_cupy.create_backend", create)

    return arrange


@pytest.fixture
def without_compilers(monkeypatch):
    """As on macOS."""

    def find_nvrtc():
        raise BackendUnavailable("Compiling CUDA C++ needs the NVRTC library.")

    monkeypatch.setattr("gpusched._compile.toolkit.find_nvrtc", find_nvrtc)
    monkeypatch.setattr("gpusched._compile.toolkit.find_nvjitlink", lambda: None)
