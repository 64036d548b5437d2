"""The pages in headless Chromium, with no network."""

import os
import shutil

import numpy as np
import pytest
from PIL import Image

import pipeline
from extractors.exchange.importing import import_features
from kbgn.runs import Run
from pipeline import FeatureStore
from tests.dialogs import dialog_data, own_dialogs, write_lines
from tests.fakes import fake_extract
from tests.reference.kbgn import PlainKBGN, plain_batch
from tests.support import run, sample, write_picture

HOSTILE = "\"'><script>document.title = 'ran'<\\script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def opened(browser):
    def open_page(path):
        page, requests = browser.new_page(offline=True), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert page.locator("script, img, [onerror]").count() == 0
        return page

    return open_page


def test_show_keeps_names_as_text_and_lists_the_skipped(opened, images, out, tmp_path):
    write_picture(images / f"{HOSTILE}.jpg", 50)
    (images / f"empty {HOSTILE}.jpg").touch()
    fake_extract(images, out)
    write_picture(images / "picture000.jpg", 51)
    assert "1 pictures were not found" in run("show", out, "--out", tmp_path / "page.html").stderr
    page = opened(tmp_path / "page.html")
    assert f"{HOSTILE}.jpg" in page.locator("h2").all_text_contents()
    assert page.locator("#skipped td").first.text_content() == f"empty {HOSTILE}.jpg"
    assert page.locator("image").count() == 6, "a file that has changed is not shown under its old boxes"


def test_the_real_boxes_are_drawn_in_their_places(opened, out, tmp_path):
    folder = sample("data/region_features")
    import_features(folder / "train2014_obj36.tsv", "bottom-up", out, "float16", {})
    image = FeatureStore(out)[132417]
    assert Image.open(folder / f"images/{image.path}.jpg").size == image.image_size
    for name in ("page.html", "pngs"):
        run("show", out, "--ids", 132417, "--images", folder / "images", "--regions", 3, "--out", tmp_path / name)
    page = opened(tmp_path / "page.html")
    photo = page.locator("svg.photo use").bounding_box()
    for number, (x1, y1, x2, y2) in enumerate(image.boxes[:3] * photo["width"] / image.image_size[0]):
        drawn = page.locator(f"[data-region='{number}'] rect").bounding_box()
        assert list(drawn.values()) == pytest.approx([photo["x"] + x1, photo["y"] + y1, x2 - x1, y2 - y1], abs=5)
    x1, _, _, y2 = image.boxes[0].astype(int)
    assert Image.open(next(tmp_path.glob("pngs/*.png"))).getpixel((x1 + 9, y2)) == (0xE6, 0x19, 0x4B)


@pytest.mark.parametrize("preset", ["kbgn-plus", "v-norel", "vta"])
def test_explain_shows_the_plain_transcriptions_numbers(preset, opened, options, tmp_path):
    dialogs = own_dialogs(3)
    dialogs[2]["caption"] = HOSTILE
    file = write_lines(tmp_path / "shown.jsonl", dialogs)
    folder = pipeline.train(**options | {"preset": preset, "learning_rate": 0.05, "epochs": 4}).out
    last = pipeline.explain(folder, dialogs=file, image_id="picture002", out=tmp_path / "page.html").rounds[-1]
    trained = Run.open(folder)
    data, plain = dialog_data(file, options["features"], trained.vocabulary), PlainKBGN(trained.load_model())
    scores = plain.disc_scores(plain.encode(batch := plain_batch(data, [2])), batch)[-1].detach().numpy()
    seen = {name: value[-1].detach().numpy() for name, value in plain.seen.items() if hasattr(value, "detach")}
    region, line = seen["vision attention"].argmax(), seen["text attention"].argmax()
    expected = {"score": -np.sort(-scores)[: len(last.answers)], "text attention": seen["text attention"]}
    expected["vision attention"] = -np.sort(-seen["vision attention"])[:3]
    expected |= {name: seen[name][region] for name in ("vision gamma", "vision delta") if name in seen}
    if "text delta" in seen:
        np.testing.assert_allclose(last.text.delta, seen["text delta"], atol=1e-5)
        expected["text delta"] = -np.sort(-seen["text delta"][line])[:3]
    page = opened(tmp_path / "page.html")
    for name, values in expected.items():
        shown = page.locator(".round").last.locator(f"[data-value='{name}']").all_text_contents()
        assert list(map(float, shown)) == pytest.approx(values.tolist(), abs=1e-3), name
    if "gate" in seen:
        _, vision, text = seen["gate"].reshape(3, -1).sum(axis=1)
        assert float(page.locator("[data-value=share]").last.text_content()) == pytest.approx(
            vision / (vision + text), abs=1e-3
        )
    assert "script" in page.locator("body").text_content()


def test_explain_a_blind_run_from_the_command_line(opened, options, tmp_path):
    folder = pipeline.train(**options, blind=True, decoder="gen").out
    run("explain", folder, "--dialogs", options["train"], "--dialog", 2, cwd=tmp_path)
    assert opened(tmp_path / "explain.html").locator(".round").count() == 3
