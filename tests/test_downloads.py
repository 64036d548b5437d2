import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

import pipeline
from extractors.addresses import ADDRESSES, WebFile
from extractors.downloads import cached, expand_names, fetch
from pipeline import FeatureStore, UserError
from tests.support import TINY, flags, run


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def hub(server, tmp_path):
    """The environment of a command whose Hugging Face hub is the loopback server."""
    return {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "hub"), "XDG_CACHE_HOME": str(tmp_path / "cache")}


def test_vg_weights_are_downloaded_once(server, hub, weights, images, out, tmp_path):
    served = server.folder / "unc-nlp/frcnn-vg-finetuned/resolve/main/pytorch_model.bin"
    served.parent.mkdir(parents=True)
    served.symlink_to(weights("vg"))
    for name, count in (("classes", 1600), ("attributes", 400)):
        (tmp_path / name).write_text("".join(f"{name} {number}\n" for number in range(count)))
    options = flags(class_names=tmp_path / "classes", attribute_names=tmp_path / "attributes", limit=1, **TINY)
    run("extract", "--images", images, "--out", out, *options, env=hub)
    assert FeatureStore(out).class_names[1599] == "classes 1599"
    server.requests.clear()
    assert "1 stored" in run("extract", "--images", images, "--out", out, *options, env=hub).stdout
    assert not server.requests


def test_unreachable_weights_name_the_ways_out(hub, images, out):
    message = run("extract", "--images", images, "--out", out, env=hub, fails=True).stderr
    assert "--weights FILE" in message and "--detector detr-r50" in message
    assert not out.exists()


def test_coco_weights_are_downloaded_once(server, weights, monkeypatch):
    (server.folder / "model.pkl").symlink_to(weights("coco"))
    prefix = hashlib.md5(weights("coco").read_bytes()).hexdigest()[:6]
    monkeypatch.setitem(ADDRESSES, "frcnn-r101-coco", WebFile(f"{server.url}/model.pkl", prefix))
    for _ in range(2):
        assert pipeline.load_detector("frcnn-r101-coco").labels.classes[0] == "person"
    assert server.requests == ["/model.pkl"]


def test_local_weights_need_no_network_and_use_cached_names(server, weights, monkeypatch):
    for name, count in (("vg-classes", 1600), ("vg-attributes", 400)):
        (server.folder / name).write_text("name\n" * count)
        monkeypatch.setitem(ADDRESSES, name, WebFile(f"{server.url}/{name}"))
    assert pipeline.load_detector(weights=weights("vg")).labels.classes == []
    assert not server.requests
    fetch("vg-classes", advice="")
    assert len(pipeline.load_detector(weights=weights("vg")).labels.classes) == 1600


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "404"), (b"<!DOCTYPE html><p>Sign in", "web page"), (b"", "nothing"), (b"other bytes", "checksum")],
)
def test_a_bad_download_is_not_kept(server, monkeypatch, content, message):
    if content is not None:
        (server.folder / "model.pkl").write_bytes(content)
    address = WebFile(f"{server.url}/model.pkl", "298dad")
    monkeypatch.setitem(ADDRESSES, "frcnn-r101-coco", address)
    with pytest.raises(UserError, match=message):
        pipeline.load_detector("frcnn-r101-coco")
    assert cached(address) is None


@pytest.fixture
def flaky(tmp_path):
    """Serves `state.body` with ranges, and breaks off while `state.cut` is set."""
    state = SimpleNamespace(body=b"PK" + bytes(range(256)) * 2000, cut=300_000, starts=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            tag, size = f'"{hashlib.md5(state.body).hexdigest()}"', len(state.body)
            start = int(self.headers["Range"][6:-1]) if self.headers["If-Range"] == tag else 0
            state.starts.append(start)
            self.send_response_only(206 if start else 200)
            for name, value in {
                "ETag": tag,
                "Content-Length": size - start,
                "Content-Range": f"bytes {start}-{size - 1}/{size}",
            }.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(state.body[start : state.cut])

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        state.command = (
            "download",
            "visdial-val",
            "--mirror",
            f"http://127.0.0.1:{http.server_port}",
            "--out",
            tmp_path / "data",
        )
        yield state
        http.shutdown()


@pytest.mark.parametrize("changes", [False, True])
def test_a_broken_download_resumes_unless_the_file_has_changed(flaky, changes, tmp_path):
    assert "same command to resume" in run(*flaky.command, fails=True).stderr
    assert not list(tmp_path.glob("data/[!.]*"))
    flaky.cut, flaky.body = None, flaky.body.replace(b"a", b"b") if changes else flaky.body
    assert run(*flaky.command).stdout.strip() == str(tmp_path / "data/visdial_1.0_val.zip")
    assert (tmp_path / "data/visdial_1.0_val.zip").read_bytes() == flaky.body
    assert (flaky.starts[1] > 200_000) != changes


def test_a_mirror_fills_the_cache_for_a_node_with_no_network(server, hub):
    for name in expand_names(["frcnn-r101-vg"]):
        (path := server.folder / ADDRESSES[name].name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    assert "frcnn-r101-vg is not cached" in run("doctor", env=hub).stdout
    assert len(run("download", "frcnn-r101-vg", "--mirror", server.url, env=hub).stdout.split()) == 3
    assert fetch("frcnn-r101-vg", advice="").read_text() == "frcnn-r101-vg" and len(server.requests) == 3
    assert "visdial-images" in run("download").stdout
    assert "no download called 'coco'" in run("download", "coco", fails=True).stderr
