"""The command line: its commands, `--config`, logging, and how it ends."""

import logging
import os
import signal
import sys
import tomllib
from pathlib import Path
from typing import Annotated

from cyclopts import App, Group, Parameter
from cyclopts.config import Dict

from extractors.errors import UserError
from pipeline.commands import dialogue, features, is_first_process, machines

app = App(
    name="pipeline",
    help="Region features from raw images, and visual dialogue with KBGN.",
    default_parameter=Parameter(negative=(), consume_multiple=True),
    help_format="plaintext",  # Importing the Markdown renderer would be a quarter of --help.
    result_action="return_none",
)
_COMMANDS = {
    "Features": (features, "extract inspect verify show import_ export"),
    "Dialogue": (dialogue, "train evaluate score explain chat candidates train_relations table"),
    "Machines": (machines, "demo download doctor scheduler worker"),
}
for _title, (_module, _names) in _COMMANDS.items():
    _group = Group.create_ordered(_title)
    for _place, _name in enumerate(_names.split()):
        app.command(getattr(_module, _name), group=_group, sort_key=_place)


@app.meta.default
def _with_config(
    *tokens: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
    config: Annotated[Path | None, Parameter(consume_multiple=False)] = None,
) -> None:
    """
    Parameters
    ----------
    config
        A TOML file of flags for the command, such as `min-size = 600`. Flags that are typed win.
    """
    if config and tokens:
        try:
            flags = tomllib.loads(config.read_text("utf-8-sig"))
        except (OSError, ValueError, RecursionError) as error:
            raise UserError(f"--config: cannot read {config}: {error}. It must be UTF-8 TOML.") from None
        # Under the command's name, or cyclopts would take a key such as `train` for a command and drop it.
        app.config = Dict({tokens[0]: flags}, source=str(config))
    app(tokens)


def main() -> None:
    handler = logging.StreamHandler() if is_first_process() else logging.NullHandler()
    for package in ("pipeline", "workflows", "kbgn", "extractors"):
        logging.getLogger(package).addHandler(handler)
        logging.getLogger(package).setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A job scheduler's warning ends a run as Ctrl-C does.
    try:
        app.meta()
    except UserError as error:
        sys.exit(f"Error: {error}")
    except BrokenPipeError:  # As after `| head`.
        os._exit(141)
    except KeyboardInterrupt:
        print("\nInterrupted. What was finished is kept, and the same command resumes.", file=sys.stderr)
        sys.exit(130)
