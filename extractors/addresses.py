"""Every address that the project downloads from. A checksum is given only where its publisher states one."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HubFile:
    """A file in a Hugging Face model repository. HF_HOME sets its cache and HF_ENDPOINT its server."""

    repository: str
    file: str

    @property
    def name(self) -> str:
        return f"{self.repository}/{self.file}"

    def __str__(self) -> str:
        return f"{self.file} of the Hugging Face repository {self.repository}"


@dataclass(frozen=True)
class WebFile:
    url: str
    md5_prefix: str = ""

    @property
    def name(self) -> str:
        return self.url.partition("?")[0].rpartition("/")[2]

    def __str__(self) -> str:
        return self.url


Address = HubFile | WebFile

_GITHUB = "https://raw.githubusercontent.com"
_VG_VOCABULARY = f"{_GITHUB}/peteanderson80/bottom-up-attention/master/data/genome/1600-400-20"
_CAFFE_SAMPLES = f"{_GITHUB}/airsplay/py-bottom-up-attention/master/demo/data"
_DETECTRON2 = "https://dl.fbaipublicfiles.com/detectron2/COCO-Detection"
_ELMO = "https://s3-us-west-2.amazonaws.com/allennlp/models/elmo"
_DROPBOX = "https://www.dropbox.com/s"

ELMO_MODELS = {
    "original": "2x4096_512_2048cnn_2xhighway",
    "5.5B": "2x4096_512_2048cnn_2xhighway_5.5B",
    "medium": "2x2048_256_2048cnn_1xhighway",
    "small": "2x1024_128_2048cnn_1xhighway",
}
GLOVE_RELEASES = {f"6B.{width}d": "glove-6B" for width in (50, 100, 200, 300)} | {
    f"{release}.300d": f"glove-{release}" for release in ("42B", "840B", "2024.wikigiga", "2024.dolma")
}

ADDRESSES: dict[str, Address] = {
    "frcnn-r101-vg": HubFile("unc-nlp/frcnn-vg-finetuned", "pytorch_model.bin"),
    "vg-classes": WebFile(f"{_VG_VOCABULARY}/objects_vocab.txt"),
    "vg-attributes": WebFile(f"{_VG_VOCABULARY}/attributes_vocab.txt"),
    "frcnn-r101-coco": WebFile(f"{_DETECTRON2}/faster_rcnn_R_101_C4_3x/138204752/model_final_298dad.pkl", "298dad"),
    "detr-r50": HubFile("facebook/detr-resnet-50", "model.safetensors"),
    "detr-r50-config": HubFile("facebook/detr-resnet-50", "config.json"),
    "caffe-features": WebFile(f"{_CAFFE_SAMPLES}/caffe_coco_features/train2014_obj36.tsv"),
    "glove-6B": HubFile("stanfordnlp/glove", "glove.6B.zip"),
    "glove-42B": HubFile("stanfordnlp/glove", "glove.42B.300d.zip"),
    "glove-840B": HubFile("stanfordnlp/glove", "glove.840B.300d.zip"),
    "glove-2024.wikigiga": WebFile("https://nlp.stanford.edu/data/wordvecs/glove.2024.wikigiga.300d.zip"),
    "glove-2024.dolma": WebFile("https://nlp.stanford.edu/data/wordvecs/glove.2024.dolma.300d.zip"),
    **{f"elmo-{name}": WebFile(f"{_ELMO}/{model}/elmo_{model}_weights.hdf5") for name, model in ELMO_MODELS.items()},
    **{f"elmo-{n}-options": WebFile(f"{_ELMO}/{model}/elmo_{model}_options.json") for n, model in ELMO_MODELS.items()},
    "visdial-train": WebFile(f"{_DROPBOX}/ix8keeudqrd8hn8/visdial_1.0_train.zip?dl=1"),
    "visdial-val": WebFile(f"{_DROPBOX}/ibs3a0zhw74zisc/visdial_1.0_val.zip?dl=1"),
    "visdial-test": WebFile(f"{_DROPBOX}/o7mucbre2zm7i5n/visdial_1.0_test.zip?dl=1"),
    "visdial-train-dense": WebFile(f"{_DROPBOX}/1ajjfpepzyt3q4m/visdial_1.0_train_dense_sample.json?dl=1"),
    "visdial-val-dense": WebFile(f"{_DROPBOX}/3knyk09ko4xekmc/visdial_1.0_val_dense_annotations.json?dl=1"),
    "visdial-0.9-train": WebFile("https://s3.amazonaws.com/visual-dialog/v0.9/visdial_0.9_train.zip"),
    "visdial-0.9-val": WebFile("https://s3.amazonaws.com/visual-dialog/v0.9/visdial_0.9_val.zip"),
    "flickr-val2018": WebFile(f"{_DROPBOX}/twmtutniktom7tu/VisualDialog_val2018.zip?dl=1"),
    "flickr-test2018": WebFile(f"{_DROPBOX}/mwlrg31hx0430mt/VisualDialog_test2018.zip?dl=1"),
    "coco-train2014": WebFile("http://images.cocodataset.org/zips/train2014.zip"),
    "coco-val2014": WebFile("http://images.cocodataset.org/zips/val2014.zip"),
}

# Names for `pipeline download` that stand for several files.
GROUPS = {
    "models": ["frcnn-r101-vg", "glove-6B", "elmo-original"],
    "visdial": ["visdial-train", "visdial-val", "visdial-test", "visdial-train-dense", "visdial-val-dense"],
    "visdial-images": ["coco-train2014", "coco-val2014", "flickr-val2018", "flickr-test2018"],
    "frcnn-r101-vg": ["frcnn-r101-vg", "vg-classes", "vg-attributes"],
    "detr-r50": ["detr-r50", "detr-r50-config"],
    **{f"elmo-{name}": [f"elmo-{name}", f"elmo-{name}-options"] for name in ELMO_MODELS},
}


def caffe_photo(name: str) -> WebFile:
    """One of those that "caffe-features" describes."""
    return WebFile(f"{_CAFFE_SAMPLES}/images/{name}")
