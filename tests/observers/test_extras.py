import subprocess
import sys

import pytest

from gpusched.observers import NvtxRanges, PrometheusMetrics


def test_importing_the_observers_needs_neither_extra():
    script = "import sys, gpusched.observers; gpusched.observers.ChromeTrace(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "gpusched.observers" in loaded
    assert not {"nvtx", "prometheus_client"} & set(loaded)


@pytest.mark.parametrize(
    ("observer", "module", "extra"),
    [(NvtxRanges, "nvtx", "nvtx"), (PrometheusMetrics, "prometheus_client", "prometheus")],
)
def test_a_missing_package_names_its_extra(monkeypatch, observer, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        observer()
