"""Fixed costs: --help, one photo through the whole command, and a turn of chat at the paper's sizes."""

import sys
import tempfile
from pathlib import Path

import pipeline
from benchmarks.generated import official_dialogs, with_dialogs
from benchmarks.measure import PIPELINE, print_comparisons, run_command, sample, seconds
from extractors.text.tokens import tokenize
from tests.dialogs import write_json
from tests.seeded import seeded_checkpoint, seeded_elmo


def compare(_device):
    def best(*command):
        return min(run_command(*command).seconds for _ in range(5))

    helps = best(*PIPELINE, "--help"), best(*PIPELINE, "extract", "--help")
    yield "--help takes {:.2f} s, and extract --help {:.2f} s.".format(*helps)
    with tempfile.TemporaryDirectory() as folder:
        scratch, photo = Path(folder), sample("coco/images/000000000151.jpg")
        weights = seeded_checkpoint("vg", scratch)
        detector = pipeline.load_detector(weights=weights, device="cpu")
        model, importing = seconds(lambda: detector([photo]), 3), best(sys.executable, "-c", "import torch")
        command = *PIPELINE, "extract", "--images", photo, "--weights", weights, "--device", "cpu", "--out"
        whole = min(run_command(*command, scratch / f"store{number}").seconds for number in range(3))
        parts = whole, importing, model, whole - importing - model
        yield "One photo takes {:.1f} s: {:.1f} s to import torch, {:.1f} s in the model, {:.1f} s more.".format(*parts)

        real = official_dialogs()
        tables = real["data"]
        # Nearly every answer in the val table is some round's truth, so the vocabulary and the answers are full size.
        rounds = [{"question": n, "answer": n, "answer_options": [n, 0], "gt_index": 0} for n in range(1, 30_001)]
        dialogs = [{"image_id": 151, "caption": "", "dialog": rounds[n : n + 10]} for n in range(0, len(rounds), 10)]
        inputs = {
            "train": write_json(scratch / "dialogs.json", with_dialogs(real, dialogs)),
            "features": scratch / "store0",
        }
        words = {"glove": "none", "elmo": seeded_elmo(scratch / "elmo"), "min_count": 1}
        run = pipeline.train(
            **inputs, **words, out=scratch / "run", decoder="both", epochs=1, limit=15, device="cpu"
        ).out
        write_json(run / "answers.json", [" ".join(tokenize(answer)) for answer in tables["answers"][:20_000]])
        chat = pipeline.chat(run, photo, device="cpu")
        for number in range(9):
            chat.tell(tables["questions"][number], tables["answers"][number])
        turns = [
            seconds(lambda method=method: chat.answers("is it sunny", method), 3) for method in ("generate", "rank")
        ]
        figures = len(chat.run.vocabulary), *turns
        yield "With {:,} words, a tenth turn takes {:.2f} s by beam search and {:.2f} s by ranking.".format(*figures)


if __name__ == "__main__":
    print_comparisons(compare("cpu"))
