"""The real command and cluster, killed, starved of space, or locked out."""

import os
import random
import resource
import shlex
import signal
import subprocess
import time
from contextlib import suppress
from functools import partial

import psutil
import pytest

from extractors.store.skipped import read_skipped
from extractors.store.verify import find_damage
from extractors.store.writer import writing
from pipeline import FeatureStore
from tests.fakes import FATAL_SIZE, WEIGHTS, fake_extract
from tests.support import FAKE, contents, environment, run, wait_until, write_picture, write_pictures


@pytest.fixture
def images(tmp_path):
    return write_pictures(tmp_path / "images", 40)


@pytest.fixture
def command(images, out):
    return [str(part) for part in ("extract", "--images", images, "--out", out, "--weights", WEIGHTS)]


def processes_marked(mark):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("RUN_MARK") == mark:
                found.append(process)
    return found


def start(command, mark):
    env = environment(FAKE_DETECTOR_SECONDS="0.2", RUN_MARK=mark)
    arguments = [*FAKE, *command, "--shard-size", "2", "--workers", "2"]
    hear_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A shell's background jobs ignore it.
    return subprocess.Popen(
        arguments, env=env, preexec_fn=hear_ctrl_c, stderr=subprocess.PIPE, text=True, start_new_session=True
    )


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_stopping_at_random_moments(command, out, unbroken, stop):
    moments = random.Random(stop)
    for shards in (0, 1, 5, 9):  # While starting, and then at several depths into the work.
        process = start(command, str(out))
        wait_until(lambda shards=shards: out.exists() and len(list(out.glob("regions/*.h5"))) >= shards)
        time.sleep(moments.uniform(0, 0.2 if shards else 1))
        assert len(processes_marked(str(out))) > 1 or not shards
        os.killpg(process.pid, stop)
        stderr = process.communicate(timeout=30)[1]
        assert process.returncode in (-signal.SIGKILL, 130)
        assert "Traceback" not in stderr, stderr
        wait_until(lambda: not processes_marked(str(out)), 10)
    assert "(40 computed now)" not in run(*command, program=FAKE).stdout
    assert contents(out) == unbroken
    assert not find_damage(out) and not list(out.rglob("*partial"))


def test_a_killed_worker_costs_no_image(command, out, unbroken):
    process = start(command, str(out))
    wait_until(lambda: list(out.glob("regions/*.h5")))
    psutil.Process(process.pid).children()[0].kill()
    stderr = process.communicate(timeout=120)[1]
    assert process.returncode == 0, stderr
    assert contents(out) == unbroken


def test_an_image_that_kills_its_worker_is_the_only_one_skipped(command, images, out, unbroken):
    write_picture(images / "picture020b.jpg", 0, FATAL_SIZE)
    assert "1 crashed" in run(*command, "--shard-size", "4", "--workers", "2", program=FAKE).stdout
    assert contents(out) == unbroken
    assert [skip.path for skip in read_skipped(out)] == ["picture020b.jpg"]


def test_a_stalled_run_ends_with_an_error(command):
    result = run(*command, "--stall-timeout", "2", program=FAKE, env={"FAKE_DETECTOR_SECONDS": "60"}, fails=True)
    assert "Waited 2 s for" in result.stderr


def test_a_second_writer(command, out):
    with writing(out):
        assert "Another run is writing" in run(*command, program=FAKE, fails=True).stderr


def test_an_empty_folder_prunes_nothing(command, images, out, unbroken):
    fake_extract(images, out)
    for path in images.iterdir():
        path.unlink()
    assert "found no image files" in run(*command, "--prune", program=FAKE, fails=True).stderr
    assert contents(out) == unbroken


def test_a_write_that_fails_mid_run(command, images, out, unbroken):
    fake_extract(images, out, limit=4)
    limit = (60_000, 60_000)  # Bytes per file: enough for the index, not for a shard.
    result = run(
        *command, program=FAKE, fails=True, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    )
    assert "Free some space and run the same command again" in result.stderr
    assert len(FeatureStore(out)) == 4 and not read_skipped(out)
    run(*command, program=FAKE)
    assert contents(out) == unbroken


def with_mount(mount, command):
    if subprocess.run("unshare -rm true", shell=True, capture_output=True).returncode:
        pytest.skip("needs Linux mount namespaces")
    return run(f"{mount} && {shlex.join([*FAKE, *command])}", program=("unshare", "-rm", "sh", "-c"), fails=True).stderr


def test_a_full_disk_is_refused_before_any_work(command, out):
    out.mkdir()
    assert "No space for this run: it needs" in with_mount(f"mount -t tmpfs -o size=1m none {out}", command)


def test_a_read_only_store(command, images, out):
    fake_extract(images, out, limit=4)
    message = with_mount(f"mount --bind {out} {out} && mount -o remount,bind,ro {out}", command)
    assert "Read-only file system. Make that place writable" in message
    assert len(FeatureStore(out)) == 4
