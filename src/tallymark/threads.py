"""Running blocks on several threads, with results in a fixed order."""

import os
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any

from tallymark.cpu_quota import read_cpu_quota
from tallymark.errors import InputError

# Below this, threads cost more than they save.
_SHARED_SIZE = 1 << 15

_chosen_count: int | None = None
_jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
_helpers: list[threading.Thread] = []


def set_num_threads(count: int | None) -> None:
    """Set how many threads score large input. None restores the default.

    The count changes the speed alone, never a bit of the result.
    """
    global _chosen_count
    if count is not None and (not isinstance(count, int) or count < 1):
        raise InputError(f"The number of threads must be a positive integer, not {count!r}.")
    _chosen_count = count


def get_num_threads() -> int:
    """How many threads score large input.

    By default, the lowest of the CPUs that this process may run on, its container's CPU quota and
    `OMP_NUM_THREADS`.
    """
    if _chosen_count is not None:
        return _chosen_count
    cpus = os.process_cpu_count() or 1
    cpus = min(cpus, read_cpu_quota() or cpus)
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cpus, int(limit)) if limit.isdecimal() and int(limit) else cpus


def run_in_order[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], collect: Callable[[Result], Any]
) -> None:
    """Call `collect(work(item))` for each item. Only `work` leaves the calling thread.

    Of several errors, that of the earliest item is raised.
    """
    waiting = list(reversed(range(len(items))))
    finished: SimpleQueue[tuple[int, Result | None, BaseException | None]] = SimpleQueue()

    def work_on_next() -> bool:
        try:
            position = waiting.pop()
        except IndexError:
            return False
        try:
            finished.put((position, work(items[position]), None))
        except Exception as error:
            waiting.clear()
            finished.put((position, None, error))
        return True

    def assist() -> None:
        while work_on_next():
            pass

    _call_helpers(assist, min(get_num_threads(), len(items)) - 1)
    early: dict[int, tuple[Any, BaseException | None]] = {}
    try:
        for position in range(len(items)):
            while position not in early:
                if finished.empty():
                    work_on_next()
                done, result, error = finished.get()
                early[done] = result, error
            result, error = early.pop(position)
            if error is not None:
                raise error
            collect(result)
    finally:
        waiting.clear()


def map_in_threads[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    results: list[Result] = []
    run_in_order(work, items, results.append)
    return results


def run_in_parallel(size: int, *jobs: Callable[[], Any]) -> list[Any]:
    """The results of independent jobs over `size` values."""
    return (
        map_in_threads(lambda job: job(), jobs) if size >= _SHARED_SIZE else [job() for job in jobs]
    )


def _call_helpers(job: Callable[[], None], count: int) -> None:
    while len(_helpers) < count:
        helper = threading.Thread(
            target=_run_worker_loop, args=(_jobs,), name="tallymark", daemon=True
        )
        helper.start()
        _helpers.append(helper)
    # A job that waits keeps its arrays alive, and one within another may wait until that ends.
    for _ in range(count - _jobs.qsize()):
        _jobs.put(job)


def _run_worker_loop(jobs: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        jobs.get()()


def register_fork_lock(lock: Any) -> Any:
    """`lock`, which a fork now waits for, so that no child inherits it held by another thread."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


def _reset_workers() -> None:
    """A forked child inherits no threads."""
    global _jobs
    _jobs = SimpleQueue()
    _helpers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_workers)
