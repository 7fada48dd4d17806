"""The benchmark's watchdog names where each thread is, even in a deadlock that holds the GIL."""

import subprocess
import sys
from pathlib import Path

PROGRAM = """
import ctypes, sys, threading
sys.path.insert(0, sys.argv[1])
import watchdog

def bystander():
    begun.set()
    threading.Event().wait()

def stuck():
    ctypes.PyDLL(None).pause()  # which keeps the GIL

begun = threading.Event()
threading.Thread(target=bystander, daemon=True).start()
begun.wait()
with watchdog.watching(0.5):
    stuck()
"""


def test_a_stall_ends_the_run_with_every_threads_stack():
    benchmarks = Path(__file__).parents[1] / "benchmarks"
    command = [sys.executable, "-c", PROGRAM, benchmarks]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 1
    assert "in stuck" in ended.stderr
    assert "in bystander" in ended.stderr
