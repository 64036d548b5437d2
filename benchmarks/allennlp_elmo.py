"""allennlp's ELMo, for its own environment: FOLDER SENTENCES.json OUT.npy [BATCH]

With no batch size, it first tries several on a sample. Sentences are sorted by length, which spares it padding.
"""

import json
import sys
import time

import numpy as np
import torch
from allennlp.modules.elmo import _ElmoBiLm, batch_to_ids


def run(model, sentences, size):
    """Each sentence's (3, tokens, width) vectors, and the seconds taken."""
    start, results = time.perf_counter(), {}
    order = sorted(range(len(sentences)), key=lambda number: len(sentences[number]))
    for first in range(0, len(order), size):
        numbers = order[first : first + size]
        model._elmo_lstm.reset_states()
        with torch.no_grad():
            layers = torch.stack(model(batch_to_ids([sentences[n] for n in numbers]))["activations"], dim=1).numpy()
        results.update({n: rows[:, 1 : 1 + len(sentences[n])] for n, rows in zip(numbers, layers)})  # noqa: B905
    return [results[number] for number in range(len(sentences))], time.perf_counter() - start


def main(folder, listing, out, size=None):
    model = _ElmoBiLm(f"{folder}/options.json", f"{folder}/weights.hdf5").eval()
    with open(listing) as file:
        sentences = json.load(file)
    sample = [sentence for sentence in sentences if len(sentence) == 5][:256]
    size = int(size or min((32, 64, 128, 256), key=lambda size: run(model, sample, size)[1]))
    vectors, seconds = run(model, sentences, size)
    np.save(out, np.concatenate(vectors, axis=1))
    print(json.dumps({"seconds": seconds, "batch": size}))


if __name__ == "__main__":
    main(*sys.argv[1:])
