import pytest

from compile.samples import require_nvcc
from gpusched import BackendUnavailable
from gpusched._compile import nvcc as nvcc_job
from gpusched._compile import nvcc_search, toolkit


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


@pytest.fixture(scope="session")
def nvcc():
    return require_nvcc()


@pytest.fixture
def no_nvcc(monkeypatch):
    monkeypatch.setattr(nvcc_search, "nvcc_candidates", list)


@pytest.fixture
def nvcc_runs(nvcc, monkeypatch):
    """A list that grows by one with each run of nvcc."""
    runs, real = [], nvcc_job.run_limited

    def counted(*arguments):
        runs.append(arguments)
        return real(*arguments)

    monkeypatch.setattr(nvcc_job, "run_limited", counted)
    return runs


@pytest.fixture
def compiles(nvrtc, monkeypatch):
    """A list that grows by one with each run of NVRTC."""
    runs, real = [], toolkit.Nvrtc.compile

    def counted(self, *arguments):
        runs.append(arguments)
        return real(self, *arguments)

    monkeypatch.setattr(toolkit.Nvrtc, "compile", counted)
    return runs
