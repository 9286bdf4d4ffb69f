"""A progress bar, for runs that keep someone at a terminal waiting."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from torchlint._cli.streams import write
from torchlint._run.checker import Progress

QUIET_SECONDS = 1.0
SECONDS_PER_FRAME = 0.1
BAR_WIDTH = 30


@contextmanager
def progress_bar() -> Iterator[Progress | None]:
    """It is wiped at the end. click's own bar would stay, and would show on short runs too."""
    due, drawn = time.monotonic() + QUIET_SECONDS, ""

    def draw(finished: int, total: int) -> None:
        nonlocal due, drawn
        if time.monotonic() >= due:
            import shutil

            bar = ("#" * (BAR_WIDTH * finished // total)).ljust(BAR_WIDTH, "-")
            drawn = f"Checking {finished}/{total} files [{bar}]"[: shutil.get_terminal_size().columns - 1]
            due = time.monotonic() + SECONDS_PER_FRAME
            write(f"\r{drawn}", err=True)

    try:
        yield draw if sys.stderr.isatty() else None
    finally:
        if drawn:
            write(f"\r{' ' * len(drawn)}\r", err=True)
