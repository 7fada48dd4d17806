import pytest

from driver import fake
from driver.faked.controls import NEEDS_NATIVE

FILES = [
    pytest.param(path, id=path.stem, marks=NEEDS_NATIVE if path.stem == "test_folding" else ())
    for path in sorted(fake.FAKED.glob("test_*.py"))
]


@pytest.mark.parametrize("path", FILES)
def test_the_driver_backend_passes_on_the_fake(libcuda, path):
    arguments = ["-m", "pytest", path, "-q", "--tb=short", "-p", "no:cacheprovider"]
    child = fake.run_python(libcuda, *arguments, capture_output=True, text=True)
    if child.returncode or " passed" not in child.stdout:
        pytest.fail(child.stdout + child.stderr, pytrace=False)
