from collections.abc import Callable, Collection, Sequence

from gpusched.backend import Command

def make_plan(
    function: int,
    grid: tuple[int, int, int],
    block: tuple[int, int, int],
    shared_bytes: int,
    offsets: Sequence[int],
    attributes: bytes,
    /,
) -> object: ...

class Pump:
    def __init__(
        self,
        find: Callable[[str], int],
        context: int,
        sticky_codes: Sequence[int],
        timing: bool,
        folding: bool,
        /,
    ) -> None: ...
    def submit(
        self,
        stream: int,
        commands: Sequence[Command],
        waits: Sequence[int],
        producers: Sequence[tuple[int, object]],
    ) -> int: ...
    def signal(self, stream: int, waits: Sequence[int]) -> int: ...
    def watch(self, event: int) -> int: ...
    def poll(self) -> list[int]: ...
    def device_time(self, ticket: int) -> tuple[float, float] | None: ...
    def failure(self) -> tuple[int, int, bool] | None: ...
    def resume(self, skip: Collection[int]) -> None: ...
    def rest(self) -> bool: ...
    def fileno(self) -> int: ...
    def close(self) -> None: ...
