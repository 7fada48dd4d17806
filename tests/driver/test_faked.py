import pytest

from driver import fake


@pytest.mark.parametrize("path", sorted(fake.FAKED.glob("test_*.py")), ids=lambda path: path.stem)
def test_the_driver_backend_passes_on_the_fake(libcuda, path):
    arguments = ["-m", "pytest", path, "-q", "--tb=short", "-p", "no:cacheprovider"]
    child = fake.run_python(libcuda, *arguments, capture_output=True, text=True)
    if child.returncode or " passed" not in child.stdout:
        pytest.fail(child.stdout + child.stderr, pytrace=False)
