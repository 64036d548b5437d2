import numpy as np
import pytest

import pipeline
from kbgn.evaluation import score_options
from kbgn.processes import Processes
from kbgn.runs import Run
from tests.dialogs import own_dialogs, write_lines
from tests.support import SMALL, TINY, run
from workflows.evaluate import RunInputs
from workflows.run_settings import RunInputSettings


@pytest.fixture(scope="module")
def trained(tmp_path_factory, weights, elmo_folder):
    """With the real detector, contextual ELMo, and a dialog that has a word outside the vocabulary."""
    from tests.support import write_pictures

    folder = tmp_path_factory.mktemp("chat")
    inputs = {
        "train": write_lines(folder / "train.jsonl", own_dialogs(images=2)),
        "images": write_pictures(folder / "images", 2),
    }
    words = {"elmo": elmo_folder, "elmo_mode": "contextual", "learning_rate": 0.03}
    options = (
        SMALL | TINY | inputs | words | {"weights": weights("coco"), "detector": "frcnn-r101-coco", "device": "cpu"}
    )
    return pipeline.train(
        **options, features=folder / "features", out=folder / "run", decoder="both", preset="kbgn-plus"
    ).out


def test_chat_scores_equal_evaluates(trained, inline):
    dialog = own_dialogs(3, seed=3, images=2)[2]
    dialog["rounds"][0]["question"] = "Is it a zeppelin?"
    opened, file = Run.open(trained), write_lines(trained.parent / "new.jsonl", [dialog])
    data = RunInputs(opened, RunInputSettings(dialogs=file), Processes()).data(np.array([0]))
    expected = {name: score_options(opened.load_model(), data, name, Processes())[1] for name in ("disc", "gen")}
    chat = pipeline.chat(trained, trained.parent / "images" / dialog["image"], caption=dialog["caption"], device="cpu")
    for number, each in enumerate(dialog["rounds"]):
        for name, scores in expected.items():
            ours = chat.score(each["question"], each["options"], name)
            np.testing.assert_allclose(ours, scores[number, : len(ours)], atol=1e-4)
        chat.tell(each["question"], each["answer"])
    known = {each["answer"] for dialog in own_dialogs() for each in dialog["rounds"]}
    assert chat.ask("is it red", "rank") in known and len(chat.history) == 5


def test_the_command(trained):
    result = run(
        "chat", trained, "--image", trained.parent / "images/picture000.jpg", input="is it a zeppelin?\n\nis it red\n"
    )
    assert len(result.stdout.splitlines()) == 2 and "vocabulary: zeppelin" in result.stderr
    assert "--image" in run("chat", trained, fails=True).stderr
