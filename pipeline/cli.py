"""The command line. Commands import what they need when they run, so that --help is quick."""

import logging
import signal
import sys
import tomllib
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter
from cyclopts.config import Dict

from extractors.errors import UserError
from workflows.settings import ExtractSettings

app = App(
    name="pipeline",
    help="Region features from raw images.",
    default_parameter=Parameter(negative=(), consume_multiple=True),
    result_action="return_none",
)
Flags = Parameter(name="*")


@app.command
def extract(*, settings: Annotated[ExtractSettings | None, Flags] = None) -> None:
    """Turn images into a feature store. The same command resumes."""
    from pipeline.reports import describe_extraction
    from workflows import extract as workflow

    settings = settings or ExtractSettings()
    print(describe_extraction(workflow.extract(settings), settings))


@app.command
def inspect(store: Path, /) -> None:
    """Say what a store holds and what made it."""
    from pipeline.reports import describe_store

    print(describe_store(store))


@app.command
def verify(store: Path, /) -> None:
    """Check every file of a store against its checksum."""
    from extractors.store.verify import find_damage

    if damage := find_damage(store):
        raise UserError("\n".join(map(str, damage)))
    print(f"{store} is whole.")


@app.command
def demo(*, out: Path = Path("demo")) -> None:
    """Extract a few sample photos with detr-r50, and print what it found.

    Parameters
    ----------
    out
        The store to write.
    """
    from pipeline.demo import run_demo

    print(run_demo(out))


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
    handler = logging.StreamHandler()
    for package in ("pipeline", "workflows", "kbgn", "extractors"):
        logging.getLogger(package).addHandler(handler)
        logging.getLogger(package).setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A job scheduler's warning ends a run as Ctrl-C does.
    try:
        app.meta()
    except UserError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        print("\nInterrupted. What was finished is kept, and the same command resumes.", file=sys.stderr)
        sys.exit(130)
