"""The runner's C half: see native.c."""

from types import CodeType, ModuleType
from typing import Callable, Generator, NoReturn, Optional, Sequence

# kind, flags, seed, millicpus, code, args, the lease's environment, the job's, its folder
Job = tuple[int, int, int, int, bytes, list[str], list[str], list[str], bytes]
Programs = Generator[tuple[CodeType, dict[str, object]], Optional[BaseException], None]


def fork_workers() -> int:
    """Serve as a template. Returns only in a confined worker, with its order's flags."""


def claim_channel() -> None:
    """Note that this process speaks for the runtime."""


def owns_channel() -> bool:
    """False in a child that the code forked, and once the code has closed the channel."""


def receive() -> Optional[Job]:
    """Wait for the next job; or, after listen(), return None for the agent's order."""


def parse(frame: bytes) -> Job:
    """Decode a job as receive() does."""


def send(kind: int, fields: Sequence[bytes], fd: int = ...) -> None:
    """Write one frame."""


def reserve_source() -> None:
    """Make an empty main.py now, if there is none, so that write_source has only to fill it."""


def release_source() -> None:
    """Let go of it unused, once the agent has removed it."""


def write_source(code: bytes) -> None:
    """Replace main.py, if scratch has room."""


def await_kill() -> NoReturn:
    """Sleep, or exit if poolmgr has gone."""


def wrap_streams(raw_stdout: object, raw_stderr: object, text: Optional[object]) -> None:
    """Have the raw streams write all that they are given, and stdout buffer a flood.

    `text` is sys.stdout, if it passes text straight on as UTF-8.
    """


def open_print_buffer() -> None:
    """Let this process buffer: see print_buffer.c."""


def close_print_buffer() -> None:
    """Leave nothing of the buffer for an image or a spare to copy."""


def flush_c_streams() -> None:
    """Flush what C extensions have printed."""


def record_pages() -> bytes:
    """In a fork: the pages that it has faulted on."""


def populate_pages(plan: bytes) -> None:
    """In another fork: take those faults now."""


def arrange_pages() -> None:
    """In a template: lay memory out so that a fork takes fewer faults."""


def call_between_steps(check: Callable[[], bool]) -> None:
    """Call it wherever the main thread could handle a signal, until it returns False.

    What it raises is raised there.
    """


def exit_fully(code: int) -> NoReturn:
    """Leave through the interpreter's own, slow, shutdown."""


def drive(programs: Programs, *ignored: object) -> None:
    """Run each program that is yielded, and send back what it raised."""


def spare_exists() -> bool:
    """Whether there is a spare, made since the last job ended."""


def spare_make() -> Optional[tuple[int, bool, bytes]]:
    """Replace the spare, if a process can be made.

    In its heir, return how many threads were lost, whether there were children, and a line for each
    descriptor or lock that was lost.
    """


def spare_rank() -> tuple[int, int]:
    """Set the spare's OOM score. Return its pid, or 0, and this process's resident bytes."""


def spare_outdate() -> None:
    """Keep the spare from taking over."""


def spare_retire() -> bool:
    """Let a reply get ahead, and then have the spare end. Return whether the next may be made."""


def spare_report(notes: bytes) -> None:
    """In the heir: tell the agent that it is here, and what it lacks."""


def spare_await_release() -> None:
    """In the heir: wait until it may read the channel."""


def listen() -> int:
    """Take the agent's orders for an image from now on. Return the socket, or -1."""


def accept_order() -> Optional[tuple[int, int, int, int, int]]:
    """Return where to report, where to write, and the sandbox's standard streams."""


def write_image(fd: int, unnamed: bytes, links: bytes, dependencies: bytes,
                handoff: list[tuple[bool, bytes]]) -> None:
    """Fork, and wait for the image. `unnamed` is C ints, and the next two paths with NULs.

    A restored worker returns as a child would, after `handoff` has been given whether to reseed,
    and a byte for each descriptor that says whether it was open.
    """


def restore_limits() -> None:
    """In a restored worker: set the limits that the code had set for itself."""


def copy_pipe(source: int, target: int) -> int:
    """tee(2), without waiting."""


def add_to_epoll(epoll: int, fd: int, events: int, data: int) -> None:
    """epoll_ctl(2)."""


def open_dead_end() -> int:
    """Return a socket that is connected to nothing."""


def shift_clock(time: ModuleType, nanoseconds: int) -> None:
    """Put time.monotonic and time.perf_counter that far ahead of the kernel's clock."""
