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
import watchdog

import gpusched

USUAL_PARTS = (
    "awaiting",
    "serving",
    "sharing",
    "launching",
    "graphs",
    "threads",
    "varying",
    "decoding",
    "calling",
    "host",
    "batching",
    "images",
)
PARTS = (*USUAL_PARTS, "endurance", "idleness", "http_load")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--out", type=Path, default=Path("build/benchmark"))
    parser.add_argument(
        "--patience",
        type=float,
        default=60,
        metavar="SECONDS",
        help="after so long with no progress, print every thread's stack and exit",
    )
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
            with watchdog.watching(arguments.patience):
                importlib.import_module(part).measure(results)
            save(machine, results, arguments.out)  # the watchdog's exit runs no `finally`
            print(f"{part} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    finally:  # what was measured before a failure or a Ctrl-C is kept
        print(report.table(machine, results))
        save(machine, results, arguments.out)
        report.chart(machine, results, arguments.out / "results.png")


def save(machine, results, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.md").write_text(report.table(machine, results), encoding="utf-8")
    (folder / "results.json").write_text(
        json.dumps({"machine": machine, "results": results}, indent=1), encoding="utf-8"
    )


if __name__ == "__main__":
    main()
