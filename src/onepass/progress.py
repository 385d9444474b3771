"""A bar for work that turns out to be long. Only a terminal shows it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PATIENCE_SECONDS = 0.5


@contextmanager
def progress(doing: str, total: int) -> Iterator[Callable[[], object]]:
    """Gives a function to call after each of `total` parts."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda: None
        return
    from tqdm import tqdm

    layout = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}]"
    with tqdm(desc=doing, total=total, delay=PATIENCE_SECONDS, leave=False, bar_format=layout) as bar:
        yield bar.update
