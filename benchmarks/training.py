"""KBGN at the paper's sizes beside the plain transcription: a training step, and ranking with each decoder.

The text is real. The features are generated, and the vocabulary is filled up to the size of VisDial train's.
"""

import json
import resource
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from benchmarks.generated import coco_names, full_size_row, official_dialogs, random_dialogs, with_dialogs, write_store
from benchmarks.measure import Comparison, count_flops, device_option, print_comparisons, run_function
from extractors.allocator import keeping_freed_memory
from extractors.devices import choose_hardware, to_device
from extractors.relations.inputs import RegionShape
from extractors.text import tokens
from kbgn.data.dialogs import TrainingData
from kbgn.data.vocabulary import Vocabulary
from kbgn.evaluation import score_options
from kbgn.model.config import ModelConfig
from kbgn.model.kbgn import KBGN
from kbgn.processes import Processes
from kbgn.training.optimizer import Optimizer
from tests.dialogs import dialog_data
from tests.reference.kbgn import PlainKBGN, plain_batch

BATCH, VOCABULARY, VAL_DIALOGS, TRAIN_DIALOGS = 15, 11_322, 2064, 123_287

if not find_spec("spacy"):  # A GPU machine may lack it, and these strings are nearly tokens already.
    tokens._split_chunk = lambda chunk: (chunk,)


class Bench:
    def __init__(self, folder, file, decoder, device, preset="kbgn"):
        self.processes = Processes(torch.device(device), choose_hardware(device, "auto").precision == "float16")
        words = Vocabulary.of(dialog_data(Path(folder, "real.json")).text, 1).words
        vocabulary = Vocabulary((words + [f"<{n}>" for n in range(VOCABULARY)])[:VOCABULARY])
        self.data = dialog_data(Path(folder, file), Path(folder, "store"), vocabulary)
        torch.manual_seed(0)
        config = ModelConfig(
            preset=preset,
            decoder=decoder,
            vocabulary_size=VOCABULARY,
            elmo_width=1024,
            regions=RegionShape(2048, 1024, True),
        )
        self.model = KBGN(config).to(device)
        torch.nn.init.normal_(self.model.words.elmo)

    def on_device(self, batch):
        return to_device(batch, self.processes.device)

    def clock(self):
        if self.processes.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def peak_gb(self):
        is_cpu = self.processes.device.type == "cpu"
        return (
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            if is_cpu
            else torch.cuda.max_memory_allocated() / 1e9
        )


@keeping_freed_memory()  # As `train` and `evaluate` do. The plain form gets it too.
def time_steps(folder, decoder, device, is_plain, preset="kbgn"):
    """Both sides take the same batches, after one step to warm up. Building a batch is timed apart."""
    bench = Bench(folder, "real.json", decoder, device, preset)
    optimizer, items = Optimizer(bench.model, bench.processes), TrainingData(bench.data, decoder)
    if is_plain:
        optimizer.loss_of = PlainKBGN(bench.model).loss
    steps, waits = [], []
    for step in range(30 if device == "cuda" else 2 if is_plain else 5):
        dialogs = np.random.default_rng(step if device == "cuda" else 0).permutation(len(items))[:BATCH]
        start = bench.clock()
        batch = bench.on_device(plain_batch(bench.data, dialogs) if is_plain else items.batch(dialogs, dialogs))
        loaded = bench.clock()
        optimizer.step(batch, 1e-3)
        steps.append(bench.clock() - loaded)
        waits.append(loaded - start)
    result = {"seconds": np.mean(steps[1:]), "wait": np.mean(waits[1:]), "peak": bench.peak_gb()}
    return result | {"flops": 0 if is_plain else count_flops(lambda: optimizer.step(batch, 1e-3))}


@keeping_freed_memory()
def time_ranking(folder, file, decoder, device, is_plain, count):
    """Seconds for the file's first `count` dialogs, and the first few scores."""
    bench = Bench(folder, file, decoder, device)
    data = bench.data.of(bench.data.text, bench.data.vocabulary, bench.data.dialogs[:count], bench.data.images)

    def plain():
        model, scores = PlainKBGN(bench.model.eval()), []
        with torch.no_grad(), bench.processes.precision():
            for start in range(0, count, BATCH):
                batch = bench.on_device(plain_batch(data, data.dialogs[start : start + BATCH]))
                knowledge = model.encode(batch)
                scores.append(
                    model.disc_scores(knowledge, batch) if decoder == "disc" else model.gen_scores(knowledge, batch, 20)
                )
        return torch.cat(scores).cpu().numpy()

    def ours():
        return score_options(bench.model, data, decoder, bench.processes)[1]

    start = bench.clock()
    scores = plain() if is_plain else ours()
    result = {"seconds": bench.clock() - start, "peak": bench.peak_gb(), "scores": scores[:10].tolist()}
    return result | {"flops": 0 if is_plain or count > 500 else count_flops(ours)}


def write_inputs(folder):
    real = official_dialogs()
    tables = real["data"]
    captions = [dialog["caption"] for dialog in tables["dialogs"]]
    large = list(random_dialogs(VAL_DIALOGS, captions, len(tables["questions"]), len(tables["answers"])))
    for name, dialogs in (("real", tables["dialogs"]), ("large", large)):
        renumbered = [dialog | {"image_id": number} for number, dialog in enumerate(dialogs)]
        Path(folder, f"{name}.json").write_text(json.dumps(with_dialogs(real, renumbered)))
    write_store(Path(folder, "store"), coco_names(range(VAL_DIALOGS)), full_size_row)


def compare(device):
    def row(work, peer, theirs, ours, scale=1):
        peaks = theirs["peak"], ours["peak"]
        return Comparison(work, peer, scale * theirs["seconds"], ours["seconds"], peaks, ours["flops"], device)

    with tempfile.TemporaryDirectory() as folder:
        write_inputs(folder)
        for decoder in ("gen", "disc"):
            theirs, ours = (
                run_function(time_steps, folder, decoder, device, is_plain).result for is_plain in (True, False)
            )
            yield row(f"Training step, {decoder}, 15 dialogs", "plain form", theirs, ours)
            epoch = ours["seconds"] * TRAIN_DIALOGS / BATCH / 60
            wait = ours["wait"] / ours["seconds"]
            yield f"{decoder}: building a batch is {wait:.1%} of a step; VisDial train is {epoch:.1f} minutes of steps."
        plus = run_function(time_steps, folder, "disc", device, False, "kbgn-plus").result
        yield f"A step of kbgn-plus takes {plus['seconds'] / ours['seconds']:.2f} times as long as kbgn's."
        for file, decoder, their_count, count in (
            ("real", "disc", 145, 145),
            ("large", "disc", 30, VAL_DIALOGS),
            ("real", "gen", 10, 10),
        ):
            theirs, ours = (
                run_function(time_ranking, folder, f"{file}.json", decoder, device, *side).result
                for side in ((True, their_count), (False, count))
            )
            np.testing.assert_allclose(
                ours["scores"], theirs["scores"], rtol=1e-4, atol=1e-4 if device == "cpu" else 0.1
            )
            peer = "plain form, padded to 20" if decoder == "gen" else "plain form"
            peer += f", scaled from {their_count}" * (their_count < count)
            yield row(f"Ranking, {decoder}, {count} dialogs", peer, theirs, ours, count / their_count)


if __name__ == "__main__":
    print_comparisons(compare(device_option()))
