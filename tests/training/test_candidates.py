import pytest

import pipeline
from extractors.text.dialogs import read_dialogs
from extractors.text.tokenized import tokenize_dialogs
from kbgn import candidates
from kbgn.data.batches import context_batch
from pipeline.tables import PUBLISHED, run_table
from tests.dialogs import dialog_data, own_dialogs, write_lines
from tests.support import run
from workflows.run_settings import TrainSettings


def topical(count, prefix="a"):
    """Ten topics, one for each round. An answer names its topic and its dialog, but every last one is "yes"."""
    rounds = [
        [{"question": f"topic{t} is it", "answer": f"{prefix}{n} topic{t}" if t < 9 else "yes"} for t in range(10)]
        for n in range(count)
    ]
    return [{"image": f"{prefix}{n}.jpg", "rounds": each} for n, each in enumerate(rounds)]


def lists(path):
    dialogs = read_dialogs(path)
    return [[dialogs.answers[option] for option in dialogs.options_of(n)] for n in range(len(dialogs.question))]


@pytest.mark.parametrize("exact_below", [10**6, 0])
def test_correct_plausible_popular_and_random(exact_below, tmp_path, monkeypatch):
    monkeypatch.setattr(candidates, "_EXACT_SEARCH_BELOW", exact_below)
    file = write_lines(tmp_path / "own.jsonl", topical(60) + topical(5, "held"))
    outputs = {"out": tmp_path / "train.json", "held_out": tmp_path / "val.json"}
    assert list(pipeline.candidates(dialogs=file, glove="none", hold_out=5, **outputs).values()) == [600, 50]
    for number, options in enumerate(lists(outputs["out"])):
        assert len(set(options)) == 100 and "yes" in options
        assert number % 10 == 9 or sum(option.endswith(f"topic{number % 10}") for option in options) >= 51
    assert b"held" not in outputs["out"].read_bytes()
    assert all(sum("held" in option for option in options) <= 1 for options in lists(outputs["held_out"]))
    assert len(set(read_dialogs(outputs["out"]).gt_index)) > 90


def test_the_command_is_seeded_and_draws_from_its_pool(tmp_path):
    own, pool = (
        write_lines(tmp_path / "own.jsonl", topical(2, "own")),
        write_lines(tmp_path / "pool.jsonl", topical(20)),
    )
    command = "candidates", "--dialogs", own, "--glove", "none"
    assert "only 19 distinct answers" in run(*command, "--out", tmp_path / "a", fails=True).stderr
    assert "20 lists of 100 answers" in run(*command, "--pool", pool, "--out", tmp_path / "a").stdout
    for seed in (0, 1):
        pipeline.candidates(dialogs=own, pool=pool, glove="none", seed=seed, out=tmp_path / "b")
        assert (lists(tmp_path / "a") == lists(tmp_path / "b")) == (seed == 0)
    with pytest.raises(pipeline.UserError, match="one of this command's inputs"):
        pipeline.candidates(dialogs=own, glove="none", out=own)


def test_visdial_q(options, tmp_path):
    dialogs = [dialog | {"rounds": (dialog["rounds"] * 5)[:10]} for dialog in own_dialogs(12)]
    files = {"out": tmp_path / "q_train.json", "held_out": tmp_path / "q_val.json"}
    made = pipeline.candidates(
        dialogs=write_lines(tmp_path / "q.jsonl", dialogs),
        task="question",
        glove="none",
        options=10,
        hold_out=3,
        **files,
    )
    assert list(made.values()) == [9 * 9, 3 * 9]
    text = tokenize_dialogs(read_dialogs(files["out"]))
    assert text.task == "question" and text.options_of(0)[text.gt_index[0]] == text.question[1]
    data = dialog_data(files["out"])
    depths = [len(context_batch([data._conversation(0)], task).queries.steps) for task in ("answer", "question")]
    assert depths[1] > depths[0], "the query holds the answer too"
    summary = pipeline.train(**options | {"train": files["out"]}, val=files["held_out"])
    assert pipeline.evaluate(summary.out, dialogs=files["held_out"]) == summary.metrics
    with pytest.raises(pipeline.UserError, match="predicts questions"):
        pipeline.evaluate(summary.out, dialogs=options["train"])


@pytest.mark.parametrize("number", [1, 2, 4, 5])
def test_a_table_prints_its_runs_beside_the_published_figures(number, options, val):
    settings = TrainSettings.from_options(options | {"val": val, "epochs": 1})
    lines = run_table(number, settings, val if number == 1 else None).splitlines()
    assert len(list(options["out"].glob("*/best.pt"))) == len(PUBLISHED[number])
    run_folder = next(options["out"].glob("kbgn-*"))
    assert f"| kbgn | this run, on --val | {100 * pipeline.evaluate(run_folder, dialogs=val)['mrr']:.2f} |" in "".join(
        lines
    )
    assert f"| {PUBLISHED[number]['kbgn'][0]:.2f} |" in "".join(lines) and ("gen" in run_folder.name) == (number == 2)
    assert (run_folder / "test_ranks.json").exists() == (number == 1)


def test_the_table_command_checks_the_task(options, val):
    assert (
        "predicting questions"
        in run("table", 3, "--train", val, "--val", val, "--out", options["out"], fails=True).stderr
    )
