"""The rules for grouping a grid's blocks into clusters."""

from __future__ import annotations

from math import prod

from .._describe.attributes import LaunchAttributes
from .._describe.dimensions import AXES, round_up
from .._describe.errors import ValidationCode, ValidationError
from .._describe.info import Dim3, KernelInfo

# No device attribute reports these. The driver's occupancy query does not know the second either:
# it finds room for clusters of 17, which it then refuses to launch.
_PORTABLE_BLOCKS = 8
_MAX_BLOCKS = 16


def cluster_of(attrs: LaunchAttributes | None, kernel: KernelInfo) -> Dim3 | None:
    """The cluster that a launch runs in: the one asked for, or else the one compiled in."""
    return (attrs._cluster if attrs else None) or kernel.required_cluster


def check_clusters(
    grid: Dim3, attrs: LaunchAttributes | None, kernel: KernelInfo, active_clusters: int | None
) -> None:
    cluster = cluster_of(attrs, kernel)
    preferred = attrs._preferred_cluster if attrs else None
    if cluster is None:
        _check_none_is_needed(preferred, kernel)
        _check_has_the_blocks_used((1, 1, 1), kernel)
        return

    _check_matches_compiled(cluster, kernel)
    _check_size(cluster, "cluster", kernel)
    _check_has_the_blocks_used(preferred or cluster, kernel)
    if not (attrs and attrs._non_portable):
        _check_portable(cluster, kernel)
    _check_divides(grid, cluster, "cluster", kernel)

    if preferred:
        _check_substitutes(preferred, cluster, kernel)
        _check_size(preferred, "preferred cluster", kernel)
        _check_divides(grid, preferred, "preferred cluster", kernel)

    if active_clusters == 0:
        raise ValidationError(
            f"{kernel.name}: the driver finds no room on this device for even one cluster of "
            f"{prod(cluster)} such blocks. Use a smaller cluster, or less shared memory or fewer "
            "threads a block.",
            code=ValidationCode.CLUSTER_SIZE,
            requested=prod(cluster),
        )


def _check_none_is_needed(preferred: Dim3 | None, kernel: KernelInfo) -> None:
    if kernel.cluster_required:
        cause = "this kernel runs only in clusters"
    elif preferred:
        cause = f"preferred_cluster{preferred} has no effect without a regular cluster"
    else:
        return
    raise ValidationError(
        f"{kernel.name}: {cause}, and none was given. "
        "Add LaunchAttributes().cluster(x, y, z) to attrs.",
        code=ValidationCode.CLUSTER_DIMENSIONS,
        requested=preferred,
    )


def _check_has_the_blocks_used(cluster: Dim3, kernel: KernelInfo) -> None:
    least = kernel.needs.least_cluster
    if prod(cluster) < least:
        way_out = f"Add LaunchAttributes().cluster({least}), or a larger one, to attrs"
        if kernel.required_cluster:
            way_out = "Enlarge its __cluster_dims__"
        raise ValidationError(
            f"{kernel.name}: this kernel uses the shared memory of other blocks, and needs a "
            f"cluster of at least {least}, but the launch has one of {prod(cluster)}. {way_out}. "
            "Code that asks for cluster.num_blocks() is trusted at any size.",
            code=ValidationCode.CLUSTER_DIMENSIONS,
            requested=prod(cluster),
            limit=least,
        )


def _check_matches_compiled(cluster: Dim3, kernel: KernelInfo) -> None:
    compiled = kernel.required_cluster
    if compiled and cluster != compiled:
        raise ValidationError(
            f"{kernel.name}: a cluster of {cluster} contradicts the {compiled} that this kernel "
            f"was compiled for. Use .cluster{compiled}, or leave it out.",
            code=ValidationCode.CLUSTER_DIMENSIONS,
            requested=cluster,
            limit=compiled,
        )


def _check_size(cluster: Dim3, what: str, kernel: KernelInfo) -> None:
    if kernel.max_cluster_rank and kernel.max_cluster_rank <= _MAX_BLOCKS:
        limit = kernel.max_cluster_rank
        whose = f"this kernel's limit of {limit} (its __launch_bounds__ or .maxclusterrank)"
    else:
        limit = _MAX_BLOCKS
        whose = f"CUDA's limit of {limit} ({_PORTABLE_BLOCKS} without non_portable=True)"

    if prod(cluster) > limit:
        raise ValidationError(
            f"{kernel.name}: a {what} of {prod(cluster)} blocks exceeds {whose}. "
            f"Use {limit} blocks or fewer.",
            code=ValidationCode.CLUSTER_SIZE,
            requested=prod(cluster),
            limit=limit,
        )


def _check_portable(cluster: Dim3, kernel: KernelInfo) -> None:
    if prod(cluster) > _PORTABLE_BLOCKS:
        x, y, z = cluster
        raise ValidationError(
            f"{kernel.name}: a cluster of {prod(cluster)} blocks exceeds the {_PORTABLE_BLOCKS} "
            f"that every GPU with clusters can run. Use {_PORTABLE_BLOCKS} or fewer, or allow it "
            f"with LaunchAttributes().cluster({x}, {y}, {z}, non_portable=True).",
            code=ValidationCode.CLUSTER_SIZE,
            requested=prod(cluster),
            limit=_PORTABLE_BLOCKS,
        )


def _check_divides(grid: Dim3, cluster: Dim3, what: str, kernel: KernelInfo) -> None:
    for axis, blocks, size in zip(AXES, grid, cluster, strict=True):
        if blocks % size:
            raise ValidationError(
                f"{kernel.name}: grid {axis} is {blocks}, which is not a multiple of the {what}'s "
                f"{size}. Use grid={tuple(map(round_up, grid, cluster))}, or total_threads, which "
                "rounds up to whole clusters.",
                code=ValidationCode.CLUSTER_DIVISIBILITY,
                requested=blocks,
                limit=size,
            )


def _check_substitutes(preferred: Dim3, cluster: Dim3, kernel: KernelInfo) -> None:
    x, y, z = cluster
    nearest = (round_up(preferred[0], x), round_up(preferred[1], y), z)
    if preferred != nearest:
        raise ValidationError(
            f"{kernel.name}: a preferred cluster of {preferred} cannot stand in for clusters of "
            f"{cluster}: it must be a multiple in x and y, and equal in z, such as {nearest}.",
            code=ValidationCode.CLUSTER_DIMENSIONS,
            requested=preferred,
            limit=cluster,
        )
