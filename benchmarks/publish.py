"""Put one run's figures in the manual and the scorecard: python benchmarks/publish.py [DIR]"""

import argparse
import json
import re
from pathlib import Path

import report

ROOT = Path(__file__).parents[1]
TABLE = re.compile(r"^\|.*\|$(?:\n\|.*\|$)+", re.MULTILINE)


def cells(line):
    return [cell.strip() for cell in line.split("|")[1:-1]]


def refilled(table, results):
    """The same rows and columns, with this run's figures. An empty cell stays empty."""
    (_, *measures), _, *rows = map(cells, table.splitlines())
    for row in rows:
        for column, measure in enumerate(measures, 1):
            if not row[column]:
                continue
            if row[0] not in results.get(measure, {}):
                raise SystemExit(f'The run has no "{measure}" for "{row[0]}". Nothing was changed.')
            row[column] = report.figure(results[measure][row[0]])
    return report.markdown(["", *measures], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default="build/benchmark", metavar="DIR")
    run = json.loads((parser.parse_args().folder / "results.json").read_bytes())
    results, manual = run["results"], ROOT / "docs/performance.md"

    text = TABLE.sub(lambda table: refilled(table[0], results), manual.read_text("utf-8"))
    report.chart(run["machine"], results, ROOT / "docs/images/benchmark.png")
    manual.write_text(text, "utf-8")

    page = ROOT / "benchmarks/README.md"
    before, heading, targets = page.read_text("utf-8").partition("## Targets")
    page.write_text(before + heading + TABLE.sub(report.scorecard(results), targets), "utf-8")
    for measure in results:
        if f"| {measure} |" not in text:
            print(f'The manual has no table of "{measure}".')


if __name__ == "__main__":
    main()
