"""A real `dask scheduler` and separate workers. Each fault ends in the calm run's store, or in a clear error."""

import os
import shutil
import subprocess

import psutil
import pytest

from extractors.store.skipped import read_skipped
from extractors.store.verify import find_damage
from tests.fakes import FATAL_SIZE, WEIGHTS, fake_extract
from tests.support import FAKE, REAL, ROOT, contents, run, wait_until, write_picture, write_pictures
from workflows.clusters.checks import file_sizes, inspect_worker


@pytest.fixture
def images(tmp_path):
    return write_pictures(tmp_path / "images", 40)


@pytest.fixture
def command(cluster, images, out):
    places = "--images", images, "--out", out, "--weights", WEIGHTS, "--scheduler", cluster.address
    return "extract", *places, "--shard-size", 4, "--device", "cpu"


def start_and_wait_for_a_shard(cluster, command, out):
    process = cluster.start(*FAKE, *command, stderr=subprocess.PIPE)
    wait_until(lambda: list(out.glob("regions/*.h5")) or process.poll() is not None)
    return process


def test_a_killed_worker_and_a_late_one(cluster, command, out, unbroken):
    cluster.stock_scheduler()
    first = cluster.stock_worker(0.2)
    process = start_and_wait_for_a_shard(cluster, command, out)
    first.kill()
    assert len(list(out.glob("regions/*.h5"))) < 10
    cluster.stock_worker(0)
    stderr = process.communicate(timeout=60)[1]
    assert process.returncode == 0, stderr
    assert contents(out) == unbroken


def test_a_killed_scheduler_is_an_error_and_the_command_resumes(cluster, command, out, unbroken):
    scheduler, worker = cluster.stock_scheduler(), cluster.stock_worker(0.2)
    process = start_and_wait_for_a_shard(cluster, command, out)
    scheduler.kill()
    stderr = process.communicate(timeout=90)[1]
    assert process.returncode == 1 and "Lost the scheduler" in stderr and "Traceback" not in stderr, stderr
    worker.kill()
    cluster.stock_scheduler(), cluster.stock_worker(0)
    assert "(40 computed now)" not in run(*command, program=FAKE).stdout
    assert contents(out) == unbroken and not find_damage(out)


def test_only_the_image_that_kills_its_worker_is_skipped(cluster, command, images, out, unbroken):
    write_picture(images / "picture020b.jpg", 0, FATAL_SIZE)
    cluster.stock_scheduler(), cluster.our_worker("--workers", 2)
    assert "1 crashed" in run(*command, program=FAKE).stdout
    assert contents(out) == unbroken and [skip.path for skip in read_skipped(out)] == ["picture020b.jpg"]


def test_no_scheduler_and_no_workers(cluster, command):
    assert "Cannot reach a scheduler" in run(*command, "--worker-timeout", 1, program=FAKE, fails=True).stderr
    assert "No scheduler accepted" in run("worker", cluster.address, "--wait", 1, "--device", "cpu", fails=True).stderr
    cluster.stock_scheduler()
    assert "No usable worker came within 4 s" in run(*command, "--worker-timeout", 4, program=FAKE, fails=True).stderr


def test_a_worker_of_another_version_is_reported_before_any_work(cluster, command, out, tmp_path):
    for package in ("extractors", "workflows"):
        shutil.copytree(ROOT / package, tmp_path / "other" / package)
    (tmp_path / "other/extractors/new.py").write_text("NEW = 1")
    cluster.stock_scheduler(), cluster.stock_worker(PYTHONPATH=str(tmp_path / "other"))
    assert "runs another version of kbgn" in run(*command, program=FAKE, fails=True).stderr
    assert not list(out.glob("regions/*.h5"))


def test_a_worker_that_cannot_see_the_files(images, tmp_path):
    sizes = file_sizes(tuple(images.iterdir()))
    (probe := tmp_path / "probe").touch()
    assert not inspect_worker(sizes, str(probe))["problems"]
    probe.unlink(), (images / "picture001.jpg").unlink()
    first, second = inspect_worker(sizes, str(probe))["problems"]
    assert "picture001.jpg" in first and "write to the store" in second


def test_tls(cluster, command, out, unbroken, tmp_path):
    keys = tmp_path / "keys"
    cluster.start(*REAL, "scheduler", "--port", cluster.port, "--tls", keys)
    wait_until((keys / "certificate.pem").exists)
    cluster.our_worker("--tls", keys)
    run(*command, "--tls", keys, program=FAKE)
    assert contents(out) == unbroken and (keys / "key.pem").stat().st_mode & 0o077 == 0
    parents = [psutil.Process(process.pid) for process in cluster.started]
    links = [link for parent in parents for each in (parent, *parent.children()) for link in each.net_connections()]
    assert {link.laddr.ip for link in links if link.status == "LISTEN"} == {"127.0.0.1"}
    shutil.rmtree(out)
    assert "Cannot reach a scheduler" in run(*command, "--worker-timeout", 1, program=FAKE, fails=True).stderr


@pytest.mark.parametrize("command", [("scheduler", "--host", "0.0.0.0"), ("worker", "0.0.0.0:8786")])
def test_any_address_but_loopback_needs_tls(command):
    assert "Pass --tls FOLDER" in run(*command, fails=True).stderr


@pytest.mark.parametrize("keeps_its_time", [False, True])
def test_only_a_damaged_shard_is_rebuilt(images, out, unbroken, keeps_its_time):
    fake_extract(images, out, shard_size=4)
    shard = min(out.glob("regions/*.h5"))
    data, status = bytearray(shard.read_bytes()), shard.stat()
    data[len(data) // 2] ^= 1
    shard.write_bytes(data)
    if keeps_its_time:  # As a failing disk would, and then only `verify` can know.
        os.utime(shard, ns=(status.st_atime_ns, status.st_mtime_ns - 10**9))
        assert [damage.path for damage in find_damage(out)] == [shard]
    assert fake_extract(images, out)[1] == 4
    assert contents(out) == unbroken and not find_damage(out) and not shard.exists()
