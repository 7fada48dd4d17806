"""The results as tables and a chart, and how they compare with the project's targets."""

import operator

RATE, TRIP, CALL = "256 tasks, launches/s", "round trip, µs", "caller's time a launch, µs"
RUN, LONG = "dependent adds until done, µs each", "100 µs kernels until done, µs each"
OURS, POLLING, THREAD = "gpusched", "event polling", "to_thread(synchronize)"
VARIED = "256 tasks, µs a launch"
VARIATIONS = (
    *("a fresh slice", "touches", "attributes", "eight tenants", "a priority", "three priorities"),
    *("changing total_threads", "changing grid", "exported arrays"),
)
BATCHED = "gpusched, batched and graphed"

# The measure, whose figure, what it is divided by, and the bound.
TARGETS = [
    (RATE, OURS, POLLING, "≥", 3),
    (RATE, "gpusched, uvloop", "event polling, uvloop", "≥", 2),
    (RATE, OURS, "gpusched, no folding", "≥", 1),
    (RATE, "gpusched, cupy backend", POLLING, "≥", 0.7),
    (RATE, OURS, THREAD, "≥", 4),
    (RATE, OURS, THREAD, "≥", 10),
    (RATE, "gpusched, cupy backend", THREAD, "≥", 2),
    (TRIP, OURS, POLLING, "≤", 1.1),
    ("5 ms kernel: late by, µs", OURS, None, "≤", 200),
    ("5 ms kernel: CPU, %", OURS, None, "≤", 10),
    ("worst loop lag, driver held, ms", OURS, None, "≤", 5),
    (CALL, OURS, "CuPy RawKernel", "≤", 0.35),
    (CALL, "gpusched, PyTorch tensors", "torch.add(out=)", "≤", 0.5),
    (CALL, "gpusched, Triton kernel", "Triton", "≤", 0.6),
    ("the model, requests/s", "gpusched, eager call", "eager on the loop", "≥", 0.8),
    ("the model, requests/s", "gpusched, eager call", "eager in to_thread", "≥", 1.1),
    ("loop lag: p99, ms", "gpusched, eager call", None, "≤", 5),
    ("the model, requests/s", "gpusched, graphed", "eight graphs by hand", "≥", 1),
    ("16 threads, launches/s", "BlockingScheduler", "CuPy, a stream each", "≥", 0.8),
    *((VARIED, name, "plain", "≤", 1.5) for name in VARIATIONS),
    (VARIED, "plain", "Prometheus on", "≥", 0.7),
    ("decoding, tokens/s", "gpusched, a batch each", "a graph each, by hand", "≥", 0.8),
    (RUN, "gpusched, Batch of 100", "C loop", "≤", 0.5),
    (LONG, "C loop", OURS, "≥", 0.98),
    ("own arrays, µs a launch", "100,000 queued", "1,000 queued", "≤", 1.5),
    ("one array read by all, µs a launch", "100,000 queued", "1,000 queued", "≤", 1.5),
    ("urgent launch behind a backlog: p99, ms", "one stream", OURS, "≥", 50),
    ("backlog, µs a kernel", "one stream", OURS, "≥", 0.95),
    ("eight independent 1 ms kernels, ms", "one stream", OURS, "≥", 6),
    ("share of launches at 10:1 load, %", "light tenant", None, "≥", 45),
    ("share of launches at 10:1 load, %", "heavy tenant", None, "≥", 45),
    ("64 MiB upload, kernel, download: ms a request", "sequential CuPy", OURS, "≥", 1.5),
    *(
        ("worst loop lag in that pipeline, ms", name, None, "≤", 5)
        for name in (OURS, "gpusched, first run", "gpusched, after 60 s idle")
    ),
    ("128-byte NumPy array, 64 tasks: a second", OURS, "pinned copies by hand", "≥", 1),
    ("128-byte NumPy array: round trip, µs", OURS, "pinned copies by hand", "≤", 1.5),
    *(
        ("64 MiB upload from pinned memory, ms", f"gpusched, from {source}", "CuPy", "≤", 1.1)
        for source in ("sched.pinned", "CuPy's pinned array")
    ),
    ("1,000 tasks on NumPy arrays, from the first request", "longest collection, ms", None, "≤", 5),
    ("a short tenant: p99, ms", OURS, "a stream and a semaphore each", "≤", 1.2),
    ("the long tenant meanwhile, kernels/s", OURS, "a stream and a semaphore each", "≥", 0.95),
    *(
        ("priority=1: p99, ms", f"behind {what}", None, "≤", 1)
        for what in ("independent kernels", "eight chains", "a batch of 4,096")
    ),
    ("priority=1 while a module loads: worst, ms", "behind independent kernels", None, "≤", 4.1),
    ("priority=1 while a module loads: worst, ms", "beside one kernel of 1 s", None, "≤", 10),
    ("requests finished in time at twice capacity", OURS, "a semaphore with a timeout", "≥", 0.95),
    *(
        ("device time: furthest from its share, %", f"long to short {weights}", None, "≤", 10)
        for weights in ("1:1", "3:1", "1:3")
    ),
    (
        "a short tenant beside 20 ms kernels of one wave: p99, ms",
        "with its own part",
        None,
        "≤",
        0.5,
    ),
    ("kernels of 1 to 9 ms: late by, µs", 'gpusched, sync_policy="spin"', None, "≤", 60),
    ("the model in batches, requests/s", BATCHED, "batched graphs by hand", "≥", 0.8),
    ("the model in batches, requests/s", BATCHED, "the batched package", "≥", 5),
    ("a lone request to a batcher, µs", BATCHED, "batched graphs by hand", "≤", 1.5),
    ("loop lag with batches: p99, ms", BATCHED, None, "≤", 5),
    ("images/s", OURS, "two batching workers by hand", "≥", 1),
]


def figure(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def verdicts(results):
    for measure, top, bottom, sign, bound in TARGETS:
        row = results.get(measure, {})
        if top in row and (bottom is None or bottom in row):
            value = row[top] / row[bottom] if bottom else row[top]
            is_met = (operator.ge if sign == "≥" else operator.le)(value, bound)
            who = f"{top} / {bottom}" if bottom else top
            yield [measure, who, figure(value), f"{sign} {bound}", "met" if is_met else "MISSED"]


def scorecard(results):
    return markdown(["Measure", "Of", "Result", "Target", ""], verdicts(results))


def table(machine, results):
    # Measures of the same contestants share a table.
    groups = []
    for measure, row in results.items():
        if not groups or not row.keys() <= results[groups[-1][0]].keys() or len(row) < 2:
            groups.append([])
        groups[-1].append(measure)

    parts = [", ".join(f"{name} {value}" for name, value in machine.items())]
    for measures in groups:
        rows = [
            [name, *(figure(results[m][name]) if name in results[m] else "" for m in measures)]
            for name in results[measures[0]]
        ]
        parts.append(markdown(["", *measures], rows))
    parts.append(scorecard(results))
    return "\n\n".join(parts) + "\n"


def chart(machine, results, path):
    panels = [(RATE, True), (TRIP, False), (CALL, False)]
    panels = [(measure, more_is_better) for measure, more_is_better in panels if measure in results]
    if not panels:
        return
    from matplotlib.figure import Figure

    picture = Figure(figsize=(5.2 * len(panels), 4), layout="constrained")
    picture.suptitle(machine["device"])
    all_axes = picture.subplots(1, len(panels), squeeze=False)[0]
    for axes, (measure, more_is_better) in zip(all_axes, panels, strict=True):
        ranked = sorted(
            results[measure].items(), key=lambda item: item[1], reverse=not more_is_better
        )
        names, values = zip(*ranked, strict=True)
        colours = ["#2a78c2" if name.startswith(OURS) else "#b0b0b0" for name in names]
        axes.bar_label(axes.barh(names, values, color=colours), map(figure, values), padding=3)
        axes.set_title(f"{measure} ({'more' if more_is_better else 'less'} is better)", size=10)
        axes.set(xticks=[], xlim=(0, 1.22 * max(values)))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    picture.savefig(path, dpi=110)
