"""The commands. Each imports what it needs when it runs, so that --help is quick."""

import os

from cyclopts import Parameter

Flags = Parameter(name="*")


def is_first_process() -> bool:
    """Under torchrun, the others stay quiet."""
    return "LOCAL_RANK" not in os.environ or os.environ.get("RANK") == "0"


def print_once(result: str) -> None:
    if is_first_process():
        print(result)
