"""Fixed costs: --help, one photo through the whole command, and a turn of chat at the paper's sizes."""

import sys
import tempfile
from pathlib import Path

import pipeline
from benchmarks.generated import official_dialogs, with_dialogs
from benchmarks.measure import PIPELINE, print_comparisons, run_command, sample, seconds
from tests.dialogs import write_json
from tests.seeded import seeded_checkpoint, seeded_elmo


def compare(_device):
    def best(*command):
        return min(run_command(*command).seconds for _ in range(5))

    yield f"--help takes {best(*PIPELINE, '--help'):.2f} s, and extract --help {best(*PIPELINE, 'extract', '--help'):.2f} s."
    with tempfile.TemporaryDirectory() as folder:
        scratch, photo = Path(folder), sample("coco/images/000000000151.jpg")
        weights = seeded_checkpoint("vg", scratch)
        detector = pipeline.load_detector(weights=weights, device="cpu")
        model, importing = seconds(lambda: detector([photo]), 3), best(sys.executable, "-c", "import torch")
        command = *PIPELINE, "extract", "--images", photo, "--weights", weights, "--device", "cpu", "--out"
        whole = min(run_command(*command, scratch / f"store{number}").seconds for number in range(3))
        yield f"One photo takes {whole:.1f} s: {importing:.1f} s to import torch, {model:.1f} s in the model, {whole - importing - model:.1f} s more."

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
        write_json(run / "answers.json", tables["answers"][:20_000])
        chat = pipeline.chat(run, photo, device="cpu")
        for number in range(9):
            chat.tell(tables["questions"][number], tables["answers"][number])
        turns = [
            seconds(lambda method=method: chat.answers("is it sunny", method), 3) for method in ("generate", "rank")
        ]
        yield f"A tenth turn of chat takes {turns[0]:.2f} s by beam search and {turns[1]:.2f} s by ranking, with {len(chat.run.vocabulary):,} words."


if __name__ == "__main__":
    print_comparisons(compare("cpu"))
