import threading
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from hypothesis import settings

from tests.dialogs import own_dialogs, write_lines
from tests.fakes import WEIGHTS, FakeDetector, InlineRunner, fake_extract
from tests.support import SMALL, contents, write_pictures

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """The path of the seeded checkpoint of "vg" or "coco"."""
    from tests.seeded import seeded_checkpoint

    return cache(partial(seeded_checkpoint, folder=tmp_path_factory.mktemp("weights")))


@pytest.fixture
def images(tmp_path):
    return write_pictures(tmp_path / "images", 6)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "features"


@pytest.fixture
def server(tmp_path):
    """Serves a folder on loopback, with the headers that the Hugging Face client needs."""
    folder = tmp_path / "served"
    folder.mkdir()
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def end_headers(self):
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", f'"{abs(hash(self.path))}"')
            super().end_headers()

        def log_message(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{http.server_port}", folder=folder, requests=requests)
        http.shutdown()


@pytest.fixture(scope="session")
def elmo_folder(tmp_path_factory):
    from tests.seeded import seeded_elmo

    return seeded_elmo(tmp_path_factory.mktemp("elmo"))


@pytest.fixture
def inline(monkeypatch):
    """Stages run in this process, with the fake detector. Gives the options that choose its weights."""
    from workflows import extract

    monkeypatch.setattr(extract, "Runner", lambda *_: InlineRunner())
    monkeypatch.setattr(extract, "RegionJob", partial(extract.RegionJob, load_detector=FakeDetector))
    return {"weights": WEIGHTS, "device": "cpu"}


@pytest.fixture
def unbroken(images, tmp_path):
    fake_extract(images, tmp_path / "unbroken")
    return contents(tmp_path / "unbroken")


@pytest.fixture
def val(tmp_path):
    return write_lines(tmp_path / "val.jsonl", own_dialogs(5, seed=1))


@pytest.fixture
def options(images, out, inline, tmp_path):
    """For `pipeline.train`, from raw images."""
    train = write_lines(tmp_path / "train.jsonl", own_dialogs(9))
    return SMALL | inline | {"train": train, "images": images, "features": out, "out": tmp_path / "run"}
