"""dask-jobqueue on a real SLURM. It submits jobs, so it runs only where KBGN_TEST_SBATCH is set, even to nothing."""

import os
import subprocess

import pytest

from tests.fakes import WEIGHTS
from tests.support import FAKE, contents, run, wait_until

pytestmark = pytest.mark.skipif("KBGN_TEST_SBATCH" not in os.environ, reason="needs SLURM, and KBGN_TEST_SBATCH")


@pytest.fixture
def command(images, out):
    return "extract", "--images", images, "--out", out, "--weights", WEIGHTS, "--scheduler", "slurm", "--device", "cpu"


def test_jobs_do_the_work_and_end_with_it(command, out, unbroken):
    run(*command, "--workers", 2, f"--sbatch={os.environ['KBGN_TEST_SBATCH']}", "--worker-timeout", 60, program=FAKE)
    assert contents(out) == unbroken and not list(out.glob(".tls-*"))
    wait_until(lambda: not subprocess.check_output(["squeue", "--noheader", "--me", "--name=kbgn"]))


def test_a_refused_job(command):
    assert "SLURM refused the job" in run(*command, "--sbatch=--partition=absent", program=FAKE, fails=True).stderr
