import sys

import pytest

import pipeline
from extractors.devices import count_gpus
from pipeline import FeatureStore, UserError
from tests.fakes import WEIGHTS, fake_extract
from tests.support import FAKE, run, write_picture


def test_help_imports_no_heavy_library():
    result = run("extract", "--help", program=(sys.executable, "-X", "importtime", "-m", "pipeline"))
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "cyclopts" in imported and not imported & {"torch", "dask", "spacy", "numpy"}
    assert "--images" in result.stdout


def test_the_models_import_without_dask_or_spacy():
    code = "import sys, extractors.regions.detector, kbgn.training.dialog, kbgn.chat, pipeline.api; print(*sys.modules)"
    assert not {"dask", "spacy"} & set(run(program=(sys.executable, "-c", code)).stdout.split())


def test_a_dry_run_writes_nothing(images, out):
    result = run("extract", "--images", images, "--out", out, "--weights", WEIGHTS, "--dry-run")
    assert "6 images found: 6 to compute" in result.stdout and "needs 1.7 MB" in result.stdout
    assert not out.exists()


def test_a_config_file_and_repeated_images(images, out, tmp_path):
    write_picture(tmp_path / "more/extra.jpg", 99)
    (tmp_path / "run.toml").write_text(f"regions = 3\nmin-size = 400\nweights = '{WEIGHTS}'\n")
    sources = "--images", images, "--images", tmp_path / "more"
    run("extract", "--config", tmp_path / "run.toml", *sources, "--out", out, "--regions", 2, program=FAKE)
    store = FeatureStore(out)
    assert (len(store), store["extra"].num_regions, store.feature_space["min_size"]) == (7, 2, 400)


@pytest.mark.parametrize(
    ("text", "message"), [("regons = 3", "regons"), ("regions = ", "run.toml"), (None, "run.toml")]
)
def test_a_bad_config_file(images, tmp_path, text, message):
    if text:
        (tmp_path / "run.toml").write_text(text)
    assert message in run("extract", "--config", "run.toml", "--images", images, cwd=tmp_path, fails=True).stderr


def test_inspect_and_verify(images, out):
    (images / "empty.jpg").touch()
    fake_extract(images, out)
    report = run("inspect", out).stdout
    assert "6 stored, 1 skipped (1 empty), 0 still to do" in report and "detector: frcnn-r101-vg" in report
    assert "is whole" in run("verify", out).stdout
    shard = next(out.glob("regions/*.h5"))
    shard.unlink()
    assert shard.name in run("verify", out, fails=True).stderr
    assert "not a feature store" in run("inspect", images, fails=True).stderr


@pytest.mark.skipif(count_gpus() > 0, reason="needs a machine with no GPU")
def test_cuda_without_a_gpu_is_an_error(images, out):
    assert "sees no GPU" in run("extract", "--images", images, "--out", out, "--device", "cuda", fails=True).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regons": 3}, "Did you mean 'regions'"),
        ({"regions": 0}, "--regions must be between"),
        ({"detector": "yolo"}, "detector"),
        ({"prune": True, "limit": 1}, "Use one or the other"),
        ({"weights": "missing.bin"}, "no readable file"),
    ],
)
def test_bad_settings_from_python(images, out, options, message):
    with pytest.raises(UserError, match=message):
        pipeline.extract(images, out, **options)
    assert not out.exists()


def test_the_demo(tmp_path):
    lines = run("demo", cwd=tmp_path).stdout.splitlines()
    assert any(line.startswith("chelsea.png: features (36, 2048)") and "1 cat" in line for line in lines)
    assert "chelsea.png: what is in the photo? a tabby cat" in lines and (tmp_path / "demo/regions.html").exists()


def test_a_config_key_that_is_also_a_commands_name(tmp_path):
    (tmp_path / "run.toml").write_text("train = 'missing.json'\nblind = true\n")
    assert (
        "Cannot read missing.json"
        in run("train", "--config", "run.toml", "--out", "run", cwd=tmp_path, fails=True).stderr
    )
