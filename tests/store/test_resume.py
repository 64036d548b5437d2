"""What a second run computes, counted at the detector."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extractors.store.skipped import read_skipped
from extractors.store.verify import find_damage
from pipeline import FeatureStore, UserError
from tests.fakes import fake_extract
from tests.support import contents, write_picture, write_pictures


def calls(images, out, **options):
    return fake_extract(images, out, **options)[1]


@pytest.fixture
def done(images, out):
    assert calls(images, out, shard_size=2) == 6
    return contents(out)


def test_nothing_is_computed_after_moving_the_store(done, images, out):
    moved = out.rename(out.with_name("moved"))
    assert calls(images, moved) == 0
    assert contents(moved) == done


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_nothing_is_computed_after_moving_or_copying_the_images(done, images, out, relocate):
    assert calls(relocate(images, images.with_name("elsewhere")), out) == 0
    assert contents(out) == done


def test_nothing_is_computed_for_the_parent_folder(done, images, out):
    assert calls(images.parent, out) == 0
    assert len(FeatureStore(out)) == 6


def test_a_duplicate_shares_its_row(done, images, out):
    shutil.copy(images / "picture000.jpg", images / "copy.jpg")
    assert calls(images, out) == 0
    store = FeatureStore(out)
    assert store["copy"].features.tolist() == store["picture000"].features.tolist()


def test_a_new_file_is_computed_once(done, images, out):
    write_picture(images / "new.jpg", 100)
    assert (calls(images, out), calls(images, out)) == (1, 0)


def test_a_change_is_seen_even_with_the_same_size_and_mtime(out, tmp_path):
    path = write_picture(tmp_path / "images/a.bmp", 0)
    calls(path.parent, out)
    before, status = contents(out), path.stat()
    write_picture(path, 1)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert calls(path.parent, out) == 1
    assert len(contents(out)) == 1 and contents(out) != before


def test_a_file_that_breaks_loses_its_row_and_is_retried(done, images, out):
    path = images / "picture000.jpg"
    path.write_bytes(path.read_bytes()[:-100])
    calls(images, out)
    with pytest.raises(KeyError, match="skipped as truncated"):
        FeatureStore(out)["picture000"]
    assert calls(images, out, keep_truncated=True) == 1
    assert FeatureStore(out)["picture000"].truncated and not read_skipped(out)


def test_an_absent_file_keeps_its_row_until_pruned(done, images, out):
    for name in ("picture000.jpg", "picture001.jpg"):
        (images / name).unlink()
    assert fake_extract(images, out)[0].absent == 2
    assert contents(out) == done
    assert calls(images, out, prune=True) == 0
    assert contents(out) == done[2:]
    assert len(list(out.glob("regions/*.h5"))) == 2


def test_limit_and_exclude(images, out):
    assert calls(images, out, limit=2) == 2
    summary, count = fake_extract(images, out, exclude=[images / "picture000.jpg"])
    assert (count, summary.skipped) == (4, {"excluded": 1})
    assert "picture000" not in FeatureStore(out)


@pytest.mark.parametrize("setting", [{"regions": 3}, {"min_size": 500}, {"weights": __file__}, {"proposals": 50}])
def test_other_settings_are_refused_by_name(done, images, out, setting):
    with pytest.raises(UserError, match=f"  {next(iter(setting))}: .* there, .* here"):
        calls(images, out, **setting)
    assert contents(out) == done


@pytest.mark.parametrize("lost", ["manifest.json", "index.h5", "skipped.jsonl"])
def test_the_shards_alone_rebuild_the_rest(done, images, out, lost):
    (out / lost).unlink()
    assert calls(images, out) == 0
    assert contents(out) == done


def test_a_deleted_shard_is_the_only_one_rebuilt(done, images, out):
    shard = min(out.glob("regions/*.h5"))
    shard.unlink()
    assert [damage.path for damage in find_damage(out)] == [shard]
    assert calls(images, out) == 2
    assert contents(out) == done and not find_damage(out)


def test_a_run_in_which_most_images_fail_stops_early(out, tmp_path):
    images = write_pictures(tmp_path / "images", 110)
    for number in range(120):
        (images / f"page{number}.jpg").write_text("<html>")
    with pytest.raises(UserError, match="120 of 230 images are unusable"):
        calls(images, out)
    assert len(FeatureStore(out)) == 0 and len(read_skipped(out)) == 120
    assert calls(images, out, max_failure_share=1) == 110


NAMES = st.sampled_from(["a.png", "b.png", "c.png", "x/a.png", "x/d.png"])
STEPS = st.one_of(
    st.tuples(st.just("write"), NAMES, st.integers(0, 5)),  # Adds, changes, duplicates, or restores.
    st.tuples(st.just("break"), NAMES),
    st.tuples(st.just("delete"), NAMES),
    st.tuples(st.just("run"), st.booleans(), st.none() | st.integers(0, 2)),  # With pruning; interrupted.
)


@given(st.lists(STEPS, min_size=4, max_size=14))
@settings(max_examples=60)
def test_any_history_ends_equal_to_a_fresh_extraction(steps):
    with tempfile.TemporaryDirectory() as folder:
        images, out, fresh = (Path(folder) / name for name in ("images", "out", "fresh"))
        write_picture(images / "x/always.png", 9)
        options = {"shard_size": 1, "max_failure_share": 1}
        for action, *details in steps:
            if action == "write":
                write_picture(images / details[0], details[1])
            elif action == "break":
                (images / details[0]).write_bytes(b"\x89PNG\r\n\x1a\n")
            elif action == "delete":
                (images / details[0]).unlink(missing_ok=True)
            else:
                with suppress(KeyboardInterrupt):
                    fake_extract(images, out, details[1], prune=details[0], **options)
        fake_extract(images, fresh, **options)
        fake_extract(images, out, **options)
        assert [row for row in contents(out) if (images / row[0]).exists()] == contents(fresh)
        assert calls(images, out, prune=True, **options) == 0
        assert contents(out) == contents(fresh)
        assert read_skipped(out) == read_skipped(fresh)
        assert not find_damage(out)
