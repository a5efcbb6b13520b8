"""Detects a process that was forked after Polars started its threads.

The child inherits Polars' thread pools without their threads, so a query there never returns.
The package imports this module first, so it imports nothing that takes time.
"""

import os
import sys

_TASK_DIRECTORY = "/proc/self/task"
# Polars has no call that tells whether its pools have started without starting them.
# A thread names itself when it first runs, so any one worker may be the only one with a name.
_POLARS_THREAD_PREFIXES = (*(f"polars-{digit}" for digit in range(10)), "async-executor")

_were_polars_threads_running = False
_are_polars_threads_lost = False


def has_polars_threads() -> bool:
    """Where thread names cannot be read, an imported Polars is assumed to have started them."""
    if "polars" not in sys.modules:
        return False
    if not os.path.isdir(_TASK_DIRECTORY):
        return True
    for thread_id in os.listdir(_TASK_DIRECTORY):
        try:
            with open(f"{_TASK_DIRECTORY}/{thread_id}/comm", errors="replace") as file:
                if file.read().startswith(_POLARS_THREAD_PREFIXES):
                    return True
        except OSError:  # The thread has exited.
            continue
    return False


def are_polars_threads_lost() -> bool:
    return _are_polars_threads_lost


def require_polars_threads() -> None:
    """Call this before any Polars query, which would otherwise deadlock in a forked child."""
    if _are_polars_threads_lost:
        from tallymark.errors import InputError

        raise InputError(
            "This call needs Polars, which deadlocks in a process that was forked after its parent "
            "used Polars. Start the process with the 'spawn' or 'forkserver' method: "
            "multiprocessing.get_context('spawn'), or multiprocessing_context='spawn' in a "
            "DataLoader."
        )


def _before_fork() -> None:
    global _were_polars_threads_running
    _were_polars_threads_running = _were_polars_threads_running or has_polars_threads()


def _after_fork_in_child() -> None:
    global _are_polars_threads_lost
    _are_polars_threads_lost = _were_polars_threads_running


def register_fork_handlers() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
