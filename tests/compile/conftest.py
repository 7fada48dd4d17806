import pytest

from gpusched import BackendUnavailable
from gpusched._compile import toolkit


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    """An empty cache for each test."""
    folder = tmp_path / "cache"
    monkeypatch.setenv("GPUSCHED_CACHE_DIR", str(folder))
    return folder


@pytest.fixture(scope="session")
def nvrtc():
    try:
        return toolkit.find_nvrtc()
    except BackendUnavailable as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def nvjitlink():
    return toolkit.find_nvjitlink() or pytest.skip("nvJitLink is not installed")


@pytest.fixture
def compiles(nvrtc, monkeypatch):
    """A list that grows by one with each run of NVRTC."""
    runs, real = [], toolkit.Nvrtc.compile

    def counted(self, *arguments):
        runs.append(arguments)
        return real(self, *arguments)

    monkeypatch.setattr(toolkit.Nvrtc, "compile", counted)
    return runs
