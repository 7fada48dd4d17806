"""The pages about backends say what the code does."""

import re
from pathlib import Path

from gpusched.backend import Backend, Capability

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/plugin"


def read(path):
    return (ROOT / path).read_text(encoding="utf-8")


def test_the_tutorial_shows_every_file_of_the_example_as_it_is():
    pattern = r"(?ms)^<!-- file: (\S+) -->\n```\w+\n(.*?)^```$"
    shown = dict(re.findall(pattern, read("docs/writing-a-backend.md")))
    files = [EXAMPLE / "pyproject.toml", *EXAMPLE.glob("src/*/*.py"), *EXAMPLE.glob("tests/*.py")]
    assert shown == {file.relative_to(ROOT).as_posix(): read(file) for file in files}


def test_the_example_forwards_and_the_reference_lists_every_method():
    methods = {name for name, value in vars(Backend).items() if callable(value) and name[0] != "_"}
    forwarding = read(EXAMPLE / "src/gpusched_canary/forwarding.py")
    assert set(re.findall(r'(\w+) = forward\("\1"\)', forwarding)) == methods
    reference = read("docs/backend-contract.md").partition("## Methods")[2].partition("##")[0]
    assert methods <= set(re.findall(r"`(\w+)`", reference))


def test_the_table_of_capabilities_is_what_the_backends_offer():
    import gpusched_cpu
    import gpusched_cupy
    import gpusched_driver

    section = read("docs/backends.md").partition("## What each supports")[2].partition("##")[0]
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("| `")]
    table = {row[0].strip("` "): ["yes" in cell for cell in row[2:]] for row in rows}
    plugins = gpusched_driver, gpusched_cupy, gpusched_cpu
    offers = [plugin.gpusched_offer_backends()[0] for plugin in plugins]
    assert table == {name: [name in offer.capabilities for offer in offers] for name in Capability}
