"""Measure gpusched beside its peers on a GPU: python benchmarks/run.py [--out DIR] [PART ...]"""

import argparse
import importlib
import json
import platform
import sys
import time
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path

import report

import gpusched

USUAL_PARTS = ("awaiting", "serving", "launching")
PARTS = (*USUAL_PARTS, "endurance")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--out", type=Path, default=Path("build/benchmark"))
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")

    try:
        device = gpusched.list_devices("driver")[0]
    except gpusched.BackendUnavailable as error:
        raise SystemExit(f"This benchmark needs a GPU. {error}") from None
    machine = {
        "device": device.name,
        "driver": device.driver_version,
        "python": platform.python_version(),
        **{name: version(name) for name in ("cuda-bindings", "torch", "triton", "anyio")},
    }

    results = defaultdict(dict)
    try:
        for part in arguments.parts or USUAL_PARTS:
            start = time.monotonic()
            importlib.import_module(part).measure(results)
            print(f"{part} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    finally:  # what was measured before a failure or a Ctrl-C is kept
        write(machine, results, arguments.out)


def write(machine, results, folder):
    table = report.table(machine, results)
    print(table)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.md").write_text(table, encoding="utf-8")
    (folder / "results.json").write_text(
        json.dumps({"machine": machine, "results": results}, indent=1), encoding="utf-8"
    )
    report.chart(machine, results, folder / "results.png")


if __name__ == "__main__":
    main()
