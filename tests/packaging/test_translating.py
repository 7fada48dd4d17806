"""What `cmake/cythonize.py` makes of a module, with the Cython that `tox -e packaging` pins."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

pytest.importorskip("Cython", reason="needs Cython. Run `tox -e packaging`.")

TRANSLATOR = Path(__file__).parents[2] / "cmake" / "cythonize.py"

SOURCE = """
class Shelf:
    def __init__(self, books: list[str]) -> None:
        self.books = books

def lengths(shelf: Shelf) -> list[int]:
    return [len(book) for book in shelf.books]
"""
DECLARATIONS = """
cdef class Shelf:
    cdef readonly list books
"""


def test_a_loop_over_an_attribute_of_an_annotated_argument_works(tmp_path):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    def build(name, output):
        run("gcc", "-shared", "-fPIC", "-I", sysconfig.get_path("include"), name, "-o", output)

    (tmp_path / "gpusched").mkdir()
    (tmp_path / "gpusched" / "__init__.py").touch()
    run(sys.executable, "-m", "cython", "--generate-shared=_cython.c")
    build("_cython.c", "gpusched/_cython.so")

    (tmp_path / "shelves.py").write_text(SOURCE)
    (tmp_path / "shelves.pxd").write_text(DECLARATIONS)
    run(sys.executable, TRANSLATOR, "shelves.py", "shelves.c")
    build("shelves.c", "shelves.so")
    (tmp_path / "shelves.py").unlink()

    program = "from shelves import *; print(lengths(Shelf(['a', 'bcd'])))"
    assert run(sys.executable, "-E", "-c", program) == "[1, 3]\n"
