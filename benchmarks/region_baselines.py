"""The peers as whole commands: photos in, the top 36 regions out in an HDF5 file.

Usage: python -m benchmarks.region_baselines PEER WEIGHTS LIST OUT DEVICE PRECISION
"""

import os
import pickle
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import h5py
import numpy as np
import torch
from PIL import Image

from tests.reference.faster_rcnn import PlainFasterRCNN, caffe_choice


class Detectron2:
    def __init__(self, weights, device):
        if not list(Path(find_spec("detectron2").origin).parent.glob("_C*")):  # R-CNN inference never calls it.
            sys.modules["detectron2._C"] = ModuleType("_C")
        from detectron2 import model_zoo
        from detectron2.engine import DefaultPredictor

        config = model_zoo.get_config("COCO-Detection/faster_rcnn_R_101_C4_3x.yaml")
        config.MODEL.WEIGHTS, config.MODEL.DEVICE = weights, device
        self.predictor = DefaultPredictor(config)

    def prepare(self, image):
        bgr = np.asarray(image)[..., ::-1]
        resized = self.predictor.aug.get_transform(bgr).apply_image(bgr)
        return {"image": torch.as_tensor(resized.astype("float32").transpose(2, 0, 1)), "size": image.size}

    @torch.inference_mode()
    def __call__(self, batch):
        model = self.predictor.model
        images = model.preprocess_image(batch)
        maps = model.backbone(images.tensor)
        boxes = [proposals.proposal_boxes for proposals in model.proposal_generator(images, maps)[0]]
        pooled = model.roi_heads._shared_roi_transform([maps["res4"]], boxes).mean(dim=(2, 3))
        results = []
        for image, proposals, features in zip(batch, boxes, pooled.split([len(each) for each in boxes]), strict=True):
            probabilities = model.roi_heads.box_predictor.cls_score(features).float().softmax(dim=1)
            proposals.scale(image["size"][0] / image["image"].shape[2], image["size"][1] / image["image"].shape[1])
            keep = caffe_choice(proposals.tensor, probabilities[:, :-1], 36)
            results.append(
                {"boxes": proposals.tensor[keep].cpu().numpy(), "features": features[keep].float().cpu().numpy()}
            )
        return results


def main(peer, weights, listing, out, device, precision):
    """detectron2-tuned adds prefetching and batches of one shape; BATCH sets their size."""
    paths = [Path(line) for line in Path(listing).read_text().splitlines()]
    batches, workers = [[number] for number in range(len(paths))], 0
    if peer.startswith("detectron2"):
        extract = Detectron2(weights, device)
        prepare = extract.prepare
    else:  # The pickle is the benchmark's own.
        arrays = torch.load(weights) if peer == "plain-vg" else pickle.loads(Path(weights).read_bytes())["model"]
        plain = PlainFasterRCNN(
            peer[6:], arrays, *((600, 1000, 300) if peer == "plain-vg" else (800, 1333, 1000)), device
        )
        extract, prepare = (lambda batch: [plain(*batch)]), (lambda image: image)
    if peer == "detectron2-tuned":
        sizes, most, workers = [Image.open(path).size for path in paths], int(os.environ.get("BATCH", 8)), 8
        groups = [[n for n in range(len(paths)) if sizes[n] == size] for size in set(sizes)]
        batches = [group[start : start + most] for group in groups for start in range(0, len(group), most)]

    def load(some):
        return [prepare(Image.open(path).convert("RGB")) for path in some]

    loader = torch.utils.data.DataLoader(paths, batch_sampler=batches, collate_fn=load, num_workers=workers)
    with h5py.File(out, "w") as file, torch.autocast(device, torch.float16, enabled=precision == "float16"):
        for numbers, batch in zip(batches, loader, strict=True):
            for number, result in zip(numbers, extract(batch), strict=True):
                for name in ("boxes", "features"):
                    file[f"{paths[number].name}/{name}"] = result[name]


if __name__ == "__main__":
    main(*sys.argv[1:])
