"""The `tallymark` command."""

import gc
import os
import signal
import sys
import threading
import traceback
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tallymark.cli.diagnostics import format_cli_message, format_error, print_stderr
from tallymark.cli.parser import parse
from tallymark.errors import InputError, capture_warnings


def main(argv: Sequence[str] | None = None) -> int:
    """0 if done, 1 if a requirement failed, 2 for bad input, bad usage or an internal error."""
    if argv is None:
        # Imports and results make many objects that stay, and collecting among them takes time.
        gc.set_threshold(200_000, 100)
    argv, arguments = sys.argv[1:] if argv is None else argv, Namespace()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            # A pipe or file gets UTF-8, where Windows would give it the legacy code page.
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        if sys.stdout is None:
            raise OSError("The standard output is closed.")
        arguments = parse(argv)
        from tallymark.cli import commands

        with capture_warnings() as warnings, _handle_termination_signals():
            status: int = getattr(commands, arguments.command)(arguments)
        for warning in dict.fromkeys(warnings):
            print_stderr(f"warning: {format_cli_message(warning, arguments)}")
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or exit would flush again.
        return 141
    except InputError as error:
        for line in format_error(error, arguments, argv):
            print_stderr(line)
        return 2
    except (ModuleNotFoundError, OSError) as error:
        print_stderr(f"tallymark: {error}")
        return 2
    except KeyboardInterrupt:
        return 130
    except MemoryError:
        print_stderr("tallymark: The machine ran out of memory.")
        return 2
    except SystemExit:
        raise
    except BaseException:  # Python would exit with 1. A panic in Polars is no Exception.
        for line in traceback.format_exc().splitlines():
            print_stderr(line)
        print_stderr("tallymark: This is an internal error, not a failed requirement.")
        return 2
    return status


@contextmanager
def _handle_termination_signals() -> Iterator[None]:
    """By default these signals end the process at once, which would leave copies of the input."""
    is_main = threading.current_thread() is threading.main_thread()
    known = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    taken = [each for each in known if is_main and signal.getsignal(each) is signal.SIG_DFL]
    for each in taken:
        signal.signal(each, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for each in taken:
            signal.signal(each, signal.SIG_DFL)
