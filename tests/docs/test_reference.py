"""The reference pages leave nothing out."""

import importlib
import inspect

import pytest

import gpusched
from docs import signatures
from docs.pages import names_in, prose, read, section

MODULES = ["validation", "backend", "testing", "observers", "ray"]
CLASSES = ["Batch", "DeviceArray", "Kernel", "Launch", "Module", "Scheduler"]


@pytest.mark.parametrize("module", ["gpusched", *(f"gpusched.{name}" for name in MODULES)])
def test_the_reference_has_every_public_name(module):
    public = set(importlib.import_module(module).__all__)
    assert public - names_in(section("docs/api.md", module)) == set()


@pytest.mark.parametrize("name", CLASSES)
def test_the_reference_has_every_public_member(name):
    public = {member for member in dir(getattr(gpusched, name)) if not member.startswith("_")}
    assert public - names_in(section("docs/api.md", "gpusched")) == set()


def test_the_reference_has_the_signatures_of_the_source():
    page = read("docs/api.md")
    assert len(signatures.BLOCK.findall(page)) == 1 + len(MODULES)
    assert page == signatures.up_to_date(page), "Run python tests/docs/signatures.py"


def test_every_error_is_explained():
    classes = inspect.getmembers(gpusched, inspect.isclass)
    errors = {name for name, cls in classes if issubclass(cls, gpusched.GpuSchedError)}
    assert errors - names_in(prose("docs/errors.md")) == set()


def test_every_validation_code_is_explained():
    codes = set(gpusched.ValidationCode.__members__)
    assert codes - names_in(section("docs/errors.md", "Validation codes")) == set()


@pytest.mark.parametrize(
    ("function", "heading"),
    [(gpusched.Scheduler, "Settings"), (gpusched.Scheduler.launch, "Three ways to launch")],
    ids=["Scheduler", "launch"],
)
def test_every_keyword_is_explained(function, heading):
    keywords = set(inspect.signature(function).parameters) - {"self", "kernel", "args"}
    assert keywords - names_in(section("docs/scheduling.md", heading)) == set()
