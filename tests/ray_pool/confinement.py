"""Running a command where Ray can reach only loopback, with settings that aim it nowhere else."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
MARK = "RAY_POOL_CONFINED"
WITH_LOOPBACK = """
import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", IFF_UP))
os.execv(sys.argv[1], sys.argv[1:])
"""


def interfaces():
    return [name for _, name in socket.if_nameindex()]


def confined(*command):
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    return ["unshare", "--net", *as_root, sys.executable, "-c", WITH_LOOPBACK, *command]


def why_not_confinable():
    if sys.platform != "linux" or not shutil.which("unshare"):
        return "it takes Linux and `unshare` to make a network namespace"
    listing = "import socket; print(*(name for _, name in socket.if_nameindex()))"
    probe = subprocess.run(confined(sys.executable, "-c", listing), capture_output=True, text=True)
    if probe.returncode:
        return f"no network namespace can be made: {probe.stderr.strip()}"
    if probe.stdout.split() != ["lo"]:
        return f"a new network namespace has more than loopback: {probe.stdout.strip()}"
    return None


def environment(home):
    """Ray reads most of these as it is imported, so they are set before the process starts."""
    # Without this file, Ray asks the metadata addresses of three clouds which one it is in. It
    # does that even with its usage statistics and its dashboard turned off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")

    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(("RAY_", "OTEL_", "PYTEST_"))
        and not name.upper().endswith(("_PROXY", "_VISIBLE_DEVICES"))
    }
    if inherited.pop("PYTHONDONTWRITEBYTECODE", None):
        # Each of Ray's many processes would compile the whole of Ray again.
        inherited["PYTHONPYCACHEPREFIX"] = str(home / "bytecode")

    path = [ROOT / "tests", ROOT / "examples" / "ray_serve", *filter(None, sys.path)]
    return inherited | {
        MARK: "1",
        "HOME": str(home),
        "PYTHONPATH": os.pathsep.join(map(str, path)),
        "RAY_TMPDIR": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_AUTO_CONNECT": "0",  # no call starts a Ray with the default settings
        # Despite its name, on any system. Otherwise Ray swaps 127.0.0.1 for the address from which
        # it would reach a public DNS server, which it finds by connecting a socket to that server.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
