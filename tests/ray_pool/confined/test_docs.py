import os
import re
import subprocess
import sys

import pytest

from ray_pool.confinement import ROOT


@pytest.mark.timeout(300)
def test_the_examples_in_the_docs_run(local_ray, tmp_path):
    page = (ROOT / "docs" / "ray.md").read_text(encoding="utf-8")
    blocks = re.findall(r"<!-- needs: ray -->\n```python\n(.*?)```", page, re.DOTALL)
    assert len(blocks) == page.count("```python") > 0

    script = tmp_path / "page.py"
    script.write_text("\n\n".join(blocks), encoding="utf-8")
    # With this, `ray.init()` joins the Ray that is running, and starts none.
    joining = os.environ | {"RAY_ADDRESS": local_ray.address_info["gcs_address"]}
    output = subprocess.check_output([sys.executable, script], env=joining, text=True)
    assert "The device faulted" in output
