"""Ways to tell whether memory has been freed, after which its address may be anyone's."""

from __future__ import annotations

import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

MOST_KEPT_WRAPPERS = 1024
MOST_KEPT_BYTES = 256 << 20


class Lifetime:
    """Called like a weak reference, it returns None once the memory is known to be freed."""

    __slots__ = ("__weakref__",)

    def __call__(self) -> object:
        return self


UNKNOWN = Lifetime()
"""For memory whose end cannot be observed."""


def watch(owner: Any, address_of: Callable[[Any], object] | None = None) -> Lifetime:
    """The lifetime of memory that is freed when `owner` dies, or when its address changes."""
    if type(owner).__weakrefoffset__:
        return _Watched(weakref.ref(owner), address_of)
    if type(owner).__dictoffset__ and address_of is None:  # as a block of CuPy's pool has
        return watch(vars(owner).setdefault("_gpusched_lifetime", Lifetime()))
    return _Watched(_counted.setdefault(id(owner), _Counted(owner)), address_of)


def watch_wrapper(wrapper: object, address: int, nbytes: int) -> Lifetime:
    """The lifetime of memory that `wrapper` keeps alive, on behalf of an owner that it hides.

    The wrapper's death would prove nothing. So it is kept, and then the address cannot become
    anyone else's. Only the newest are kept, and the memory of the others counts as never freed.
    """
    return watch_export(address) or _keeper.keep(wrapper, nbytes)


def watch_export(address: int) -> Lifetime | None:
    """The lifetime of our own memory, if it was lent out at this address."""
    exported = _exports.get(address)
    return None if exported is None else watch(exported)


def note_export(address: int, owner: object) -> None:
    """Remember whose memory a capsule holds, since its consumer will not say."""
    if type(owner).__weakrefoffset__:
        _exports[address] = owner


class _Watched(Lifetime):
    __slots__ = ("_address", "_address_of", "_owner")

    def __init__(
        self, owner: Callable[[], object], address_of: Callable[[Any], object] | None
    ) -> None:
        self._owner = owner
        self._address_of = address_of
        self._address = address_of and address_of(owner())

    def __call__(self) -> object:
        owner = self._owner()
        if owner is None or self._address_of is None:
            return owner
        return owner if self._address_of(owner) == self._address else None


class _Counted:
    """A weak reference to what allows none, such as a bytearray: it lets go once it is alone."""

    __slots__ = ("__weakref__", "_target")

    def __init__(self, target: object) -> None:
        self._target = target

    def __call__(self) -> object:
        if self._target is not None and sys.getrefcount(self._target) <= 2:  # ours and the call's
            _counted.pop(id(self._target), None)
            self._target = None
        return self._target


class _Kept(Lifetime):
    __slots__ = ("wrapper",)

    wrapper: object


class _Keeper:
    """Limits what is kept. A wrapper also goes as soon as nobody holds its lifetime."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # shared by all schedulers, and letting go runs finalizers
        self._kept: deque[tuple[weakref.ref[_Kept], int]] = deque()
        self._nbytes = 0

    def keep(self, wrapper: object, nbytes: int) -> Lifetime:
        if nbytes > MOST_KEPT_BYTES:
            return UNKNOWN
        lifetime = _Kept()
        lifetime.wrapper = wrapper
        with self._lock:
            self._kept.append((weakref.ref(lifetime), nbytes))
            self._nbytes += nbytes
            while len(self._kept) > MOST_KEPT_WRAPPERS or self._nbytes > MOST_KEPT_BYTES:
                reference, size = self._kept.popleft()
                self._nbytes -= size
                if (oldest := reference()) is not None:
                    oldest.wrapper = None
        return lifetime


# One for each target, or each would take the other's reference for a user's.
_counted: weakref.WeakValueDictionary[int, _Counted] = weakref.WeakValueDictionary()
_exports: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_keeper = _Keeper()
