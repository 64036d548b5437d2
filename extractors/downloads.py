"""Every address the project downloads from, and fetching each file once into the usual cache."""

import hashlib
import logging
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from extractors.errors import UserError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HubFile:
    """A file in a Hugging Face model repository. HF_HOME sets its cache and HF_ENDPOINT its server."""

    repository: str
    name: str

    def __str__(self) -> str:
        return f"{self.name} of the Hugging Face repository {self.repository}"

    def download(self) -> Path:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(self.repository, self.name))

    def cached(self) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        path = try_to_load_from_cache(self.repository, self.name)
        return Path(path) if isinstance(path, str) else None


@dataclass(frozen=True)
class WebFile:
    """A file at a plain address, cached under the user's cache folder (XDG_CACHE_HOME on Linux)."""

    url: str
    md5_prefix: str = ""  # As much of the checksum as its publisher states.

    def __str__(self) -> str:
        return self.url

    @property
    def _path(self) -> Path:
        import pooch

        return pooch.os_cache("kbgn") / self.url.rsplit("/", 1)[1]

    def download(self) -> Path:
        import pooch

        def download_and_check(url: str, temporary: str, owner: Any) -> None:
            pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=1 << 20)(url, temporary, owner)
            self._check(Path(temporary))  # Raising here keeps the file out of the cache.

        pooch.get_logger().setLevel(logging.WARNING)
        path = self._path
        return Path(pooch.retrieve(self.url, None, path.name, path.parent, downloader=download_and_check))

    def cached(self) -> Path | None:
        return self._path if self._path.is_file() else None

    def _check(self, path: Path) -> None:
        with path.open("rb") as file:
            start = file.read(256).lstrip().lower()
            if not start or start.startswith((b"<!doctype", b"<html", b"<?xml")):
                raise ValueError("the server sent a web page or nothing in place of the file")
            file.seek(0)
            if self.md5_prefix and not hashlib.file_digest(file, "md5").hexdigest().startswith(self.md5_prefix):
                raise ValueError("the file does not have its published checksum")


_VG_VOCABULARY = "https://raw.githubusercontent.com/peteanderson80/bottom-up-attention/master/data/genome/1600-400-20"

_ELMO = "https://s3-us-west-2.amazonaws.com/allennlp/models/elmo"

ELMO_MODELS = {
    "original": "2x4096_512_2048cnn_2xhighway",
    "5.5B": "2x4096_512_2048cnn_2xhighway_5.5B",
    "medium": "2x2048_256_2048cnn_1xhighway",
    "small": "2x1024_128_2048cnn_1xhighway",
}
GLOVE_RELEASES = {f"6B.{width}d": "glove-6B" for width in (50, 100, 200, 300)} | {
    f"{release}.300d": f"glove-{release}" for release in ("42B", "840B", "2024.wikigiga", "2024.dolma")
}

ADDRESSES: dict[str, HubFile | WebFile] = {
    "frcnn-r101-vg": HubFile("unc-nlp/frcnn-vg-finetuned", "pytorch_model.bin"),
    "vg-classes": WebFile(f"{_VG_VOCABULARY}/objects_vocab.txt"),
    "vg-attributes": WebFile(f"{_VG_VOCABULARY}/attributes_vocab.txt"),
    "frcnn-r101-coco": WebFile(
        "https://dl.fbaipublicfiles.com/detectron2/COCO-Detection/faster_rcnn_R_101_C4_3x/138204752/"
        "model_final_298dad.pkl",
        md5_prefix="298dad",
    ),
    "detr-r50": HubFile("facebook/detr-resnet-50", "model.safetensors"),
    "detr-r50-config": HubFile("facebook/detr-resnet-50", "config.json"),
    "glove-6B": HubFile("stanfordnlp/glove", "glove.6B.zip"),
    "glove-42B": HubFile("stanfordnlp/glove", "glove.42B.300d.zip"),
    "glove-840B": HubFile("stanfordnlp/glove", "glove.840B.300d.zip"),
    "glove-2024.wikigiga": WebFile("https://nlp.stanford.edu/data/wordvecs/glove.2024.wikigiga.300d.zip"),
    "glove-2024.dolma": WebFile("https://nlp.stanford.edu/data/wordvecs/glove.2024.dolma.300d.zip"),
    **{f"elmo-{name}": WebFile(f"{_ELMO}/{model}/elmo_{model}_weights.hdf5") for name, model in ELMO_MODELS.items()},
    **{
        f"elmo-{name}-options": WebFile(f"{_ELMO}/{model}/elmo_{model}_options.json")
        for name, model in ELMO_MODELS.items()
    },
}


def fetch(name: str, *, advice: str) -> Path:
    """The cached file, downloaded first if need be. `advice` tells the user what to do when that fails."""
    address = ADDRESSES[name]
    if path := address.cached():
        return path
    log.info("Downloading %s", address)
    try:
        return address.download()
    except Exception as error:  # The two clients raise their HTTP libraries' own types, which share no base.
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"Could not download {address}: {reason}\n{advice}") from error
