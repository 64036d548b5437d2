"""Small generated dialogs about the pictures of `write_pictures`, and a GloVe file for their words."""

import json

import numpy as np

from extractors.store.reader import FeatureStore
from extractors.text.dialogs import read_dialogs
from extractors.text.tokenized import tokenize_dialogs
from kbgn.data.dialogs import DialogData
from kbgn.data.images import DialogImages, locate_images
from kbgn.data.vocabulary import Vocabulary

WORDS = ["is", "it", "a", "the", "red", "blue", "cat", "dog", "yes", "no", "two", "sunny"]


def own_dialogs(count=6, seed=0, images=6):
    """Of uneven lengths and option counts, with shared prefixes."""
    random = np.random.default_rng(seed)

    def sentence():
        return " ".join(random.choice(WORDS, random.integers(1, 5)))

    def one_round():
        options = list(dict.fromkeys(sentence() for _ in range(random.integers(4, 8))))
        return {"question": sentence(), "answer": options[random.integers(len(options))], "options": options}

    return [
        {
            "image": f"picture{n % images:03d}.jpg",
            "caption": sentence(),
            "rounds": [one_round() for _ in range(2 + n % 3)],
        }
        for n in range(count)
    ]


def write_lines(path, dialogs):
    path.write_text("".join(json.dumps(dialog) + "\n" for dialog in dialogs))
    return path


def official(dialogs):
    """The same dialogs in VisDial's layout, about images 0, 1, 2 and so on."""
    rounds = [each for dialog in dialogs for each in dialog["rounds"]]
    questions, answers = sorted({r["question"] for r in rounds}), sorted({o for r in rounds for o in r["options"]})

    def numbered(each):
        texts = {"question": questions.index(each["question"]), "answer": answers.index(each["answer"])}
        options = [answers.index(option) for option in each["options"]]
        return texts | {"answer_options": options, "gt_index": options.index(texts["answer"])}

    entries = [
        {"image_id": number, "caption": dialog["caption"], "dialog": [numbered(each) for each in dialog["rounds"]]}
        for number, dialog in enumerate(dialogs)
    ]
    return {
        "version": "1.0",
        "split": "val2018",
        "data": {"questions": questions, "answers": answers, "dialogs": entries},
    }


def dense_of(dialogs, key="gt_relevance"):
    """For each dialog's second round: the last option is best, and the first is fair."""
    counts = [len(dialog["rounds"][1]["options"]) for dialog in dialogs]
    return [
        {"image_id": dialog["image"], "round_id": 2, key: [0.4, *[0] * (count - 2), 1]}
        for dialog, count in zip(dialogs, counts, strict=True)
    ]


def write_json(path, content):
    path.write_text(json.dumps(content))
    return path


def glove_rows(width=5):
    return {word: np.random.default_rng(n).normal(size=width).round(4) for n, word in enumerate(WORDS[1:])}


def glove_text(width=5):
    return "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in glove_rows(width).items())


def dialog_data(file, store=None, vocabulary=None, contextual=None):
    """`contextual` makes the vectors for a text."""
    text = tokenize_dialogs(read_dialogs(file))
    dialogs, images = np.arange(len(text)), None
    if store:
        store = FeatureStore(store)
        images = DialogImages(store, locate_images(store, text, dialogs, file, drop=False))
    return DialogData.of(text, vocabulary or Vocabulary.of(text, 1), dialogs, images, contextual and contextual(text))
