"""Building the fake driver, and running tests against it in a process of their own.

To run those by hand, with any of pytest's options: python tests/driver/fake.py -k folding
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
FAKED = HERE / "faked"
NATIVE = HERE.parents[1] / "plugins" / "gpusched_driver" / "native"
LIBRARY_VARIABLE = "GPUSCHED_FAKE_DRIVER"


def compile_cpp(output, *arguments):
    command = ["g++", "-std=c++17", "-Wall", "-Wextra", "-pthread", *arguments, "-o", output]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return output


def build(directory, source=HERE / "libcuda" / "libcuda.cpp"):
    flags = ["-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-soname,libcuda.so.1"]
    return compile_cpp(Path(directory, "libcuda.so.1"), *flags, source)


def run_python(library, *arguments, **options):
    """Run Python with `library` as the machine's NVIDIA driver."""
    search = os.pathsep.join(filter(None, [str(library.parent), os.getenv("LD_LIBRARY_PATH")]))
    environment = {
        **{name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")},
        "LD_LIBRARY_PATH": search,
        LIBRARY_VARIABLE: str(library),
    }
    return subprocess.run([sys.executable, "-P", *arguments], env=environment, **options)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        sys.exit(run_python(build(directory), "-m", "pytest", FAKED, *sys.argv[1:]).returncode)
