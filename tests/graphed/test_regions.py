"""Copies of arrays overlap exactly as the arrays do."""

import random

import numpy as np

from gpusched._graphed.regions import regions_of
from gpusched._guard.views import ArrayView


def random_views(rng, base):
    views = []
    for _ in range(rng.randint(1, 5)):
        size = rng.choice([1, 2, 8])
        address = base + 256 + size * rng.randrange(64 // size)
        step = size * rng.choice([1, 1, 2, -1, 0])
        views.append(
            ArrayView(address, (rng.randint(0, 4),), np.dtype(f"u{size}"), None, strides=(step,))
        )
    return views


def addresses(view, first):
    step = view.strides[0] if view.strides else view.dtype.itemsize
    return [first + n * step + b for n in range(view.shape[0]) for b in range(view.dtype.itemsize)]


def test_every_byte_has_one_aligned_place_in_its_regions_buffer():
    for seed in range(500):
        views = random_views(random.Random(seed), 0)
        regions, places = regions_of(views)
        moved = {}
        for view, (number, offset) in zip(views, places, strict=True):
            start, nbytes, padding = regions[number]
            assert offset % view.dtype.itemsize == 0
            for old, new in zip(
                addresses(view, view.address), addresses(view, offset), strict=True
            ):
                assert start <= old < start + nbytes and new - padding == old - start
                assert moved.setdefault(old, (number, new)) == (number, new)

        assert regions_of(random_views(random.Random(seed), 4096))[1] == places


def test_arrays_that_are_apart_have_the_same_places_in_any_order():
    a, b = (ArrayView(address, (4,), np.dtype("u4"), None) for address in (1000, 1016))
    assert regions_of([a, b])[1] == regions_of([b, a])[1] == [(0, 0), (1, 0)]
