"""Training a model, and using it."""

from pathlib import Path
from typing import Annotated, Literal

from pipeline.commands import Flags, print_once
from workflows.run_settings import (
    CandidateSettings,
    ChatSettings,
    EvaluateSettings,
    ExplainSettings,
    RelationTrainSettings,
    TrainSettings,
)


def train(*, settings: Annotated[TrainSettings, Flags]) -> None:
    """Train KBGN, from a store or straight from raw images. The same command resumes."""
    from pipeline.reports import describe_training
    from workflows import train as workflow

    print_once(describe_training(workflow.train(settings)))


def train_relations(*, settings: Annotated[RelationTrainSettings, Flags]) -> None:
    """Pre-train the relationship encoder on Visual Genome, GQA or VRD. The same command resumes."""
    from pipeline.reports import describe_training
    from workflows import train_relations as workflow

    print_once(describe_training(workflow.train_relations(settings)))


def evaluate(run: Path, /, *, settings: Annotated[EvaluateSettings, Flags], json: bool = False) -> None:
    """Rank each round's options with a trained run, and print the metrics."""
    from pipeline.reports import describe_metrics
    from workflows import evaluate as workflow

    metrics = workflow.evaluate(run, settings)
    print_once(describe_metrics(metrics, as_json=json) or f"The ranks are in {settings.ranks}.")


def score(*, ranks: Path, dialogs: Path, dense: Path | None = None, json: bool = False) -> None:
    """Print the metrics of any model's ranks file, in EvalAI's format."""
    from pipeline import api
    from pipeline.reports import describe_metrics

    print(describe_metrics(api.score(ranks, dialogs, dense), as_json=json))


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


def explain(run: Path, /, *, settings: Annotated[ExplainSettings, Flags]) -> None:
    """Write a page that shows what the model attended to in each round of one dialog."""
    from pipeline import api

    api.explain(run, **settings.changed() | {"out": settings.out})
    print(settings.out)


def candidates(*, settings: Annotated[CandidateSettings, Flags]) -> None:
    """Give each round a seeded list of options: the true one, and plausible, popular and random ones."""
    from workflows.candidates import make_candidates

    for path, count in make_candidates(settings).items():
        print(f"{path}: {count} lists of {settings.options} {settings.task}s.")


def table(
    number: Literal[1, 2, 3, 4, 5], /, *, settings: Annotated[TrainSettings, Flags], test: Path | None = None
) -> None:
    """Train the rows of one of the paper's tables under --out, and print them beside the published figures.

    Parameters
    ----------
    test
        For Table 1, the test split.
    """
    from pipeline.tables import run_table

    print_once(run_table(number, settings, test))
