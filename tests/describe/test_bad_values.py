"""Whatever a description is given, it is either taken or refused with an error of ours."""

import functools
import pickle
from fractions import Fraction

import numpy as np
import pytest

import gpusched
from gpusched import Kernel, LaunchAttributes, Module
from gpusched.validation import LaunchConfig


def nested(kind):
    return functools.reduce(lambda inner, _: kind([inner]), range(20_000), 1)


HUGE = 10**5000
VALUES = {
    "nested tuple": nested(tuple),
    "nested list": nested(list),
    "huge": HUGE,
    "hugely negative": -HUGE,
    "huge in a tuple": (1, -HUGE),
    "huge in a list": [HUGE],
    "huge in a dict": {1: HUGE},
    "huge fraction": Fraction(HUGE, 3),
    "nan": float("nan"),
    "duration": np.timedelta64(1, "s"),
    "matrix": np.ones((2, 2), "int32"),
    "object array": np.array([HUGE, None]),
    "surrogate": "\ud800",
    "long digits": "9" * 5000,
    "long extent": f"float x[{'9' * 5000}]",
    "range": range(HUGE),
    "object": object(),
    "class": int,
}

KERNEL = Kernel("", "k")
ATTRS = LaunchAttributes()
ARRAY = np.zeros(1)
USES = {
    "grid": lambda v: LaunchConfig(v, 1),
    "block": lambda v: KERNEL.with_defaults(block=v),
    "shared_bytes": lambda v: KERNEL.with_defaults(shared_bytes=v),
    "attrs": lambda v: KERNEL.with_defaults(attrs=v),
    "source": lambda v: Module(v),
    "options": lambda v: Module("", options=v),
    "option": lambda v: Module("", options=[v]),
    "name": lambda v: Kernel("", v),
    "signature": lambda v: Kernel("", "k", signature=v),
    "path": lambda v: Module.from_file(v),
    "paths": lambda v: Module.from_files(v),
    "compiler": lambda v: Module("", compiler=v),
    "cubin": lambda v: Module.from_cubin(v),
    "cupy": lambda v: Kernel.from_cupy(v),
    "max_registers": lambda v: Module.from_ptx("", max_registers=v),
    "ptx_header": lambda v: gpusched.ptx_header(v),
    "cluster": lambda v: ATTRS.cluster(v),
    "policy": lambda v: ATTRS.cluster_scheduling_policy(v),
    "synchronization_policy": lambda v: ATTRS.synchronization_policy(v),
    "cooperative": lambda v: ATTRS.cooperative(v),
    "event": lambda v: ATTRS.launch_completion_event(v),
    "window": lambda v: ATTRS.access_policy_window(v),
    "hit_ratio": lambda v: ATTRS.access_policy_window(ARRAY, hit_ratio=v),
    "raw id": lambda v: ATTRS.raw(v, b""),
    "raw payload": lambda v: ATTRS.raw(99, v),
    "address": lambda v: gpusched.pointer(v),
    "nbytes": lambda v: gpusched.pointer(256, v),
    "device attributes": lambda v: gpusched.DeviceInfo.from_attributes(v),
    "attribute name": lambda v: gpusched.KernelInfo.from_attributes({HUGE: v}),
}


@pytest.mark.parametrize("use", USES)
def test_a_bad_value_never_escapes_as_a_raw_error(use):
    refused = 0
    for name in VALUES:
        try:
            USES[use](VALUES[name])
        except gpusched.ValidationError as error:
            refused += 1
            assert len(f"{error}") < 1000, name
            assert repr(pickle.loads(pickle.dumps(error)).requested)
    assert refused > len(VALUES) // 2
