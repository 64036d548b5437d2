"""The real command: killed and resumed, and under torchrun."""

import json
import subprocess
import sys

import pytest
import torch

import pipeline
from tests.support import FAKE, environment, flags, run, wait_until, weights_of

TORCHRUN = (sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1")


def logged(folder):
    lines = map(json.loads, (folder / "log.jsonl").read_text().splitlines())
    return [(line["step"], line["loss" if line["kind"] == "train" else "mrr"]) for line in lines]


def test_a_killed_run_resumes_exactly(options, val, tmp_path):
    options |= {"epochs": 5, "batch_size": 1, "decoder": "both", "val": val, "log_steps": 1, "checkpoint_seconds": 0}
    unbroken = pipeline.train(**options | {"out": tmp_path / "unbroken"}).out
    log = options["out"] / "log.jsonl"
    for lines in (4, 16):
        command = [str(part) for part in (*FAKE, "train", *flags(**options))]
        with subprocess.Popen(command, env=environment(), stderr=subprocess.DEVNULL) as process:
            wait_until(lambda lines=lines: log.exists() and log.read_text().count("\n") >= lines)
            process.kill()
        assert 0 < torch.load(options["out"] / "last.pt")["step"] < 45
    assert "finished its 45 steps" in run("train", *flags(**options), program=FAKE).stdout
    for name in ("last.pt", "best.pt"):
        torch.testing.assert_close(weights_of(options["out"], name), weights_of(unbroken, name), rtol=0, atol=0)
    assert logged(options["out"]) == logged(unbroken)


def test_two_processes_match_one(options, val, tmp_path):
    """Nine dialogs in batches of four leave one process idle in each epoch's last step; five split unevenly too."""
    options |= {"dropout": 0, "decoder": "both", "val": val, "log_steps": 1}
    two = (*TORCHRUN, "--nproc-per-node", "2", "-m", "tests.fakes")
    assert run("train", *flags(**options), program=two).stdout.count("finished") == 1
    alone = pipeline.train(**options | {"out": tmp_path / "alone"})
    for ours, expected in zip(logged(options["out"]), logged(alone.out), strict=True):
        assert ours == pytest.approx(expected, rel=1e-5)
    torch.testing.assert_close(weights_of(options["out"]), weights_of(alone.out), rtol=0, atol=1e-5)
    printed = run("evaluate", alone.out, "--dialogs", val, "--json", "--ranks", tmp_path / "r.json", program=two).stdout
    assert json.loads(printed) == pytest.approx(alone.metrics)
    assert len(json.loads((tmp_path / "r.json").read_text())) == 14
