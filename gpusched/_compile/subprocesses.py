"""Running a compiler's process, and all that it starts, within limits."""

from __future__ import annotations

import atexit
import math
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from .._describe.errors import CompileError, ValidationError, shown

DEFAULT_SECONDS = 300
MEMORY_BYTES = 16 << 30
FILE_BYTES = 1 << 30
_LOG_BYTES = 4 << 20

# The limit on processor time ends a runaway even if this process is killed first. The shell takes
# the command as its arguments, and does not interpret them. A lower limit stays as it is.
_LIMITED = '{{ ulimit -v {}; ulimit -f {}; ulimit -t {}; ulimit -c 0; }} 2>/dev/null; exec "$@"'

_running: set[subprocess.Popen[bytes]] = set()


def run_limited(
    command: Sequence[str], folder: Path, environment: Mapping[str, str]
) -> tuple[int, str]:
    """Run in `folder`, and return the exit status and the output."""
    seconds = _time_limit()
    script = _LIMITED.format(MEMORY_BYTES // 1024, FILE_BYTES // 512, math.ceil(seconds) + 10)
    with open(folder / "log", "w+b") as log:
        process = subprocess.Popen(
            ["/bin/sh", "-c", script, "sh", *command],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        _running.add(process)
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise CompileError(
                f"{Path(command[0]).name} was stopped at the limit of {seconds:g} seconds. If the "
                "source does need longer, set GPUSCHED_COMPILE_TIMEOUT to more seconds."
            ) from None
        finally:
            _end(process)
        log.seek(0)
        return status, log.read(_LOG_BYTES).decode(errors="replace").strip()


def _time_limit() -> float:
    text = os.environ.get("GPUSCHED_COMPILE_TIMEOUT") or DEFAULT_SECONDS
    with suppress(ValueError):
        if 0 < (seconds := float(text)) <= 1e6:
            return seconds
    raise ValidationError(
        f"GPUSCHED_COMPILE_TIMEOUT must be a number of seconds, such as 600, not {shown(text)}."
    )


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:  # so its id is still its own
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    _running.discard(process)


@atexit.register
def _end_all() -> None:
    for process in list(_running):
        _end(process)


os.register_at_fork(after_in_child=_running.clear)
