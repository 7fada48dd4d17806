"""The NumPy pipeline again, after a minute in which the scheduler has had nothing to do."""

import anyio
from serving import pipeline


def measure(results):
    anyio.run(pipeline, results, 60)
