"""The paper's tables: train each of its own rows, and print the result beside the published figures."""

import tomllib
from importlib.resources import files
from pathlib import Path

from extractors.errors import UserError
from extractors.text.dialogs import read_dialogs
from workflows.evaluate import evaluate
from workflows.run_settings import EvaluateSettings, TrainSettings
from workflows.train import train

_METRICS = {"mrr": "MRR", "r1": "R@1", "r5": "R@5", "r10": "R@10", "mean_rank": "Mean", "ndcg": "NDCG"}
_KBGN_ON_VAL = (64.86, 51.37, 81.71, 90.54, 4.00, 59.08)
PUBLISHED: dict[int, dict[str, tuple[float, ...]]] = {
    1: {"kbgn": (64.13, 50.47, 80.70, 90.16, 4.08, 57.60)},
    2: {"kbgn": (50.05, 40.40, 60.11, 66.82, 17.54, 60.42)},
    3: {"kbgn": (41.39, 27.23, 56.27, 72.01, 9.19)},
    4: {
        "vta": (63.77, 49.50, 80.33, 90.05, 4.25, 56.50),
        "veta": (64.23, 50.19, 80.62, 90.17, 4.17, 57.19),
        "vete": (64.43, 50.91, 80.96, 90.21, 4.12, 57.60),
        "vt2v": (64.52, 50.99, 81.14, 90.35, 4.07, 58.11),
        "tv2t": (64.60, 51.07, 81.33, 90.46, 4.03, 58.53),
        "kbgn": _KBGN_ON_VAL,
    },
    5: {
        "v-norel": (64.64, 50.94, 81.33, 90.20, 4.21, 58.65),
        "v-rrel": (64.71, 51.26, 81.54, 90.35, 4.11, 58.84),
        "t-norel": (64.59, 50.96, 81.28, 90.26, 4.20, 58.71),
        "t-rrel": (64.70, 51.30, 81.55, 90.33, 4.14, 58.86),
        "kbgn": _KBGN_ON_VAL,
    },
}


def run_table(number: int, settings: TrainSettings, test: Path | None) -> str:
    """Rows that tables share are trained once, if they are given the same --out."""
    if settings.preset or settings.decoder or not settings.val:
        raise UserError("A table sets --preset and --decoder itself, and needs --val. Change those flags.")
    task = "question" if number == 3 else "answer"
    if any(file and read_dialogs(file).task != task for file in (settings.val, test)):
        raise UserError(f"Table {number} is about predicting {task}s. Give the files of that task.")
    if (number == 1) != bool(test):
        raise UserError("Table 1, and no other, is on the test split. Give --test for it alone.")
    lines = ["| Row | Figures | " + " | ".join(_METRICS.values()) + " |", "|---" * (2 + len(_METRICS)) + "|"]
    notes = []
    for row, published in PUBLISHED[number].items():
        config = tomllib.loads((files("pipeline") / "table_configs" / f"table{number}-{row}.toml").read_text())
        folder = settings.out / f"{row}-{config['decoder']}-{task}"
        summary = train(
            settings.to(TrainSettings, config, out=folder, relations=None if row == "vta" else settings.relations)
        )
        if test:
            ranks = folder / "test_ranks.json"
            evaluate(folder, settings.to(EvaluateSettings, dialogs=test, ranks=ranks, relations=None))
            notes.append(f"\nOnly EvalAI can score the test split. Submit {ranks} there.")
        ours = [
            summary.metrics[name] * (1 if name == "mean_rank" else 100) for name in _METRICS if name in summary.metrics
        ]
        for label, values in (
            ("published, on test-std" if test else "published", published),
            ("this run, on --val", ours),
        ):
            cells = [f"{value:.2f}" for value in values] + [""] * (len(_METRICS) - len(values))
            lines.append(f"| {row} | {label} | " + " | ".join(cells) + " |")
    return "\n".join(lines + notes)
