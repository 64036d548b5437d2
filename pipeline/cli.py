"""The command line. Commands import what they need when they run, so that --help is quick."""

import logging
import os
import signal
import sys
import tomllib
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter, validators
from cyclopts.config import Dict

from extractors.devices import DEFAULT_DEVICE, Device
from extractors.errors import UserError
from workflows.settings import (
    ChatSettings,
    EvaluateSettings,
    ExtractSettings,
    RelationTrainSettings,
    TrainSettings,
)

app = App(
    name="pipeline",
    help="Region features from raw images, and visual dialogue with KBGN.",
    default_parameter=Parameter(negative=(), consume_multiple=True),
    result_action="return_none",
)
Flags = Parameter(name="*")


@app.command
def extract(*, settings: Annotated[ExtractSettings | None, Flags] = None) -> None:
    """Turn images and dialogs into a feature store. The same command resumes."""
    from pipeline.reports import describe_extraction
    from workflows import extract as workflow

    settings = settings or ExtractSettings()
    print(describe_extraction(workflow.extract(settings), settings))


@app.command
def train(*, settings: Annotated[TrainSettings, Flags]) -> None:
    """Train KBGN, from a store or straight from raw images. The same command resumes."""
    from pipeline.reports import describe_training
    from workflows import train as workflow

    _print_once(describe_training(workflow.train(settings)))


@app.command
def train_relations(*, settings: Annotated[RelationTrainSettings, Flags]) -> None:
    """Pre-train the relationship encoder on Visual Genome, GQA or VRD. The same command resumes."""
    from pipeline.reports import describe_training
    from workflows import train_relations as workflow

    _print_once(describe_training(workflow.train_relations(settings)))


@app.command
def evaluate(run: Path, /, *, settings: Annotated[EvaluateSettings, Flags], json: bool = False) -> None:
    """Rank each round's options with a trained run, and print the metrics."""
    from pipeline.reports import describe_metrics
    from workflows import evaluate as workflow

    metrics = workflow.evaluate(run, settings)
    _print_once(describe_metrics(metrics, as_json=json) or f"The ranks are in {settings.ranks}.")


@app.command
def score(*, ranks: Path, dialogs: Path, dense: Path | None = None, json: bool = False) -> None:
    """Print the metrics of any model's ranks file, in EvalAI's format."""
    from pipeline import api
    from pipeline.reports import describe_metrics

    print(describe_metrics(api.score(ranks, dialogs, dense), as_json=json))


@app.command
def chat(
    run: Path,
    /,
    *,
    image: Path | None = None,
    method: Literal["generate", "rank"] | None = None,
    beams: int = 5,
    settings: Annotated[ChatSettings | None, Flags] = None,
) -> None:
    """Talk about a photo: one question on each line of input, and one answer on each line of output.

    Parameters
    ----------
    method
        Write answers by beam search, or rank the training answers. Default: generate, if the run can.
    """
    from pipeline.terminal_chat import converse
    from workflows.chat import open_chat

    converse(open_chat(run, image, settings or ChatSettings()), method, beams)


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
def scheduler(
    *,
    host: str = "127.0.0.1",
    port: int = 8786,
    tls: Path | None = None,
    insecure: bool = False,
    worker_ttl: float = 300,
) -> None:
    """Run a dask scheduler for `pipeline worker` and `--scheduler`, and print its address.

    Parameters
    ----------
    host
        Where to listen. Anywhere but loopback needs --tls or --insecure.
    tls
        A folder for the certificate and key, which are made if it has none. Workers and runs must be able to read it.
    insecure
        Let anyone who can reach the port run code.
    worker_ttl
        Seconds of silence after which a worker counts as dead.
    """
    from workflows.clusters.services import serve_scheduler

    serve_scheduler(host, port, tls, insecure, worker_ttl)


@app.command
def worker(
    address: str,
    /,
    *,
    tls: Path | None = None,
    insecure: bool = False,
    device: Device = DEFAULT_DEVICE,
    workers: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    wait: float = 300,
    name: Annotated[str | None, Parameter(show=False)] = None,
) -> None:
    """Work for a scheduler, with one process per GPU. A process that dies is started again.

    Parameters
    ----------
    tls
        The folder of the scheduler's certificate and key.
    insecure
        Join a scheduler on another machine without TLS.
    workers
        Processes. Default: one per GPU, or one per 4 CPU cores.
    wait
        Seconds to keep trying to reach the scheduler.
    """
    from workflows.clusters.services import serve_workers

    serve_workers(address, tls=tls, insecure=insecure, device=device, count=workers, wait=wait, name=name)


@app.command
def demo(*, out: Path = Path("demo")) -> None:
    """Extract a few sample photos with detr-r50, train on a few dialogs about them, and answer a question.

    Parameters
    ----------
    out
        The folder to write.
    """
    from pipeline.demo import run_demo

    for line in run_demo(out):
        print(line, flush=True)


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


def _is_first_process() -> bool:
    """Under torchrun, the others stay quiet."""
    return "LOCAL_RANK" not in os.environ or os.environ.get("RANK") == "0"


def _print_once(result: str) -> None:
    if _is_first_process():
        print(result)


def main() -> None:
    handler = logging.StreamHandler() if _is_first_process() else logging.NullHandler()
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
