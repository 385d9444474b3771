"""Messages for the standard logger named "onepass"."""

import sys

DEBUG, INFO = 10, 20


def log(level: int, message: str, *arguments: object) -> None:
    # `logging` is slow to import, and until the user has imported it nobody is listening at these levels.
    if logging := sys.modules.get("logging"):
        logging.getLogger("onepass").log(level, message, *arguments, stacklevel=2)
