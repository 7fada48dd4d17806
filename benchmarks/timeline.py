"""Run a small mix of work, and save its trace and a picture of it.

    python benchmarks/timeline.py --out DIR

Four requests each upload two arrays, filter them apart, blend the results and download the blend.
While they run, an urgent launch arrives. The picture needs matplotlib: where that is missing, take
the trace to another machine and add --draw-only.
"""

import argparse
import json
from pathlib import Path

import anyio
import numpy as np

import gpusched
from gpusched.observers import ChromeTrace

MODULE = gpusched.Module(r"""
#define EACH(i, n) \
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)

__global__ void filter(const float* in, float* out, int n, int taps) {
    EACH(i, n) {
        float sum = 0;
        for (int tap = 0; tap < taps; tap++) sum += in[min(i + tap, n - 1)];
        out[i] = sum / taps;
    }
}
__global__ void blend(const float* a, const float* b, float* out, int n) {
    EACH(i, n) out[i] = (a[i] + b[i]) / 2;
}
""")
filter_, blend = MODULE.kernel("filter"), MODULE.kernel("blend")

REQUESTS = 4
GEOMETRY = {"grid": 32, "block": 256}  # a part of the device, so that streams can overlap
COLOURS = {
    "upload": "#56b4e9",
    "filter": "#009e73",
    "blend": "#e69f00",
    "download": "#0072b2",
    "urgent": "#d55e00",
}


def copy(name, destination, source):
    """A batch of one, for the sake of its name, and so that it can be submitted."""
    return gpusched.Batch(name).copy(destination, source)


class Request:
    def __init__(self, size, taps, on_device):
        self.size, self.taps = size, taps
        self.inputs = [np.full(size, value, "float32") for value in (1, 3)]
        self.result = np.zeros(size, "float32")
        *self.raw, self.left, self.right, self.blended = on_device

    async def submit(self, sched):
        for host, raw, out in zip(self.inputs, self.raw, (self.left, self.right), strict=True):
            await sched.submit(copy("upload", raw, host))
            await sched.submit(filter_, raw, out, self.size, self.taps, **GEOMETRY)
        await sched.submit(blend, self.left, self.right, self.blended, self.size, **GEOMETRY)
        return await sched.submit(copy("download", self.result, self.blended))


async def run_mix(backend):
    trace = ChromeTrace(max_launches=6 * REQUESTS + 1)  # so it keeps only the last round
    async with gpusched.Scheduler(backend, timing=True, plugins=[trace]) as sched:
        size, taps = (1 << 17, 32) if sched.backend_name == "cpu" else (1 << 21, 512)
        requests = [
            Request(size, taps, [await sched.empty(size, "float32") for _ in range(5)])
            for _ in range(REQUESTS)
        ]
        source, target = [await sched.zeros(size // 4, "float32") for _ in range(2)]
        urgent = gpusched.Batch("urgent").launch(
            filter_, source, target, size // 4, taps, **GEOMETRY
        )

        for _ in range(3):  # the first rounds compile, and fill the memory pools
            launches = []
            for number, request in enumerate(requests):
                launches.append(await request.submit(sched))
                if number == REQUESTS // 2:
                    launches.append(await sched.submit(urgent, priority=3))
            for launch in launches:
                await launch
            for request in requests:
                np.testing.assert_array_equal(request.result, 2)
                request.result[:] = 0
    return trace


def draw(events, path):
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    slices = [event for event in events if event["ph"] == "X"]
    names = [event for event in events if event["name"] == "thread_name"]
    rows = {event["tid"]: row for row, event in enumerate(names)}
    origin = min(event["ts"] for event in slices)

    def milliseconds(microseconds):
        return (microseconds - origin) / 1000

    def slice_at(anchor):
        on_track = (each for each in slices if each["tid"] == anchor["tid"])
        return next(each for each in on_track if 0 <= anchor["ts"] - each["ts"] <= each["dur"])

    figure = Figure(figsize=(11, 1.6 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for each in slices:
        row, start, colour = rows[each["tid"]], milliseconds(each["ts"]), COLOURS[each["name"]]
        axes.barh(row, each["dur"] / 1000, 0.6, start, color=colour, edgecolor=colour, lw=0.5)

    sources = {event["id"]: slice_at(event) for event in events if event["ph"] == "s"}
    for event in events:
        if event["ph"] == "f" and (source := sources[event["id"]])["tid"] != event["tid"]:
            axes.annotate(
                "",
                xytext=(milliseconds(source["ts"] + source["dur"]), rows[source["tid"]]),
                xy=(milliseconds(slice_at(event)["ts"]), rows[event["tid"]]),
                arrowprops={"arrowstyle": "->", "color": "#222222", "shrinkA": 0, "shrinkB": 0},
            )

    device = next(event for event in events if event["name"] == "process_name")["args"]["name"]
    axes.set_title(f"{REQUESTS} requests and an urgent launch on {device}", loc="left")
    axes.set_yticks(list(rows.values()), [event["args"]["name"] for event in names])
    axes.set_xlabel("milliseconds (an arrow is a wait for another stream)")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    legend = [Patch(color=colour, label=name) for name, colour in COLOURS.items()]
    figure.legend(handles=legend, loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=130)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--backend", help="default: $GPUSCHED_BACKEND, or else auto")
    parser.add_argument("--draw-only", action="store_true", help="use the trace that is in DIR")
    options = parser.parse_args()

    trace, picture = options.out / "timeline.json", options.out / "timeline.png"
    if not options.draw_only:
        options.out.mkdir(parents=True, exist_ok=True)
        anyio.run(run_mix, options.backend).write(trace)
        print(f"Wrote {trace}")
    draw(json.loads(trace.read_text())["traceEvents"], picture)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    main()
