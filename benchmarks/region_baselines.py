"""The peers as whole commands: photos in, the top 36 regions out in an HDF5 file.

Usage: python -m benchmarks.region_baselines detectron2|plain-vg|plain-coco WEIGHTS LIST OUT DEVICE PRECISION
"""

import pickle
import sys
from pathlib import Path

import h5py
import numpy as np
import torch
from PIL import Image

from tests.reference.faster_rcnn import PlainFasterRCNN, caffe_choice


def detectron2_extractor(weights, device):
    from detectron2 import model_zoo
    from detectron2.engine import DefaultPredictor

    config = model_zoo.get_config("COCO-Detection/faster_rcnn_R_101_C4_3x.yaml")
    config.MODEL.WEIGHTS, config.MODEL.DEVICE = weights, device
    predictor = DefaultPredictor(config)
    model = predictor.model

    @torch.inference_mode()
    def extract(image):
        bgr = np.asarray(image)[..., ::-1]
        resized = predictor.aug.get_transform(bgr).apply_image(bgr)
        images = model.preprocess_image([{"image": torch.as_tensor(resized.astype("float32").transpose(2, 0, 1))}])
        maps = model.backbone(images.tensor)
        proposals = model.proposal_generator(images, maps)[0][0].proposal_boxes
        features = model.roi_heads._shared_roi_transform([maps["res4"]], [proposals]).mean(dim=(2, 3))
        probabilities = model.roi_heads.box_predictor.cls_score(features).float().softmax(dim=1)
        proposals.scale(image.width / resized.shape[1], image.height / resized.shape[0])
        keep = caffe_choice(proposals.tensor, probabilities[:, :-1], 36)
        return {"boxes": proposals.tensor[keep].cpu().numpy(), "features": features[keep].float().cpu().numpy()}

    return extract


def main(peer, weights, listing, out, device, precision):
    if peer == "detectron2":
        extract = detectron2_extractor(weights, device)
    elif peer == "plain-vg":
        extract = PlainFasterRCNN("vg", torch.load(weights), 600, 1000, 300, device)
    else:  # The pickle is the benchmark's own.
        extract = PlainFasterRCNN("coco", pickle.loads(Path(weights).read_bytes())["model"], 800, 1333, 1000, device)
    with h5py.File(out, "w") as file, torch.autocast(device, torch.float16, enabled=precision == "float16"):
        for path in map(Path, Path(listing).read_text().splitlines()):
            result = extract(Image.open(path).convert("RGB"))
            for name in ("boxes", "features"):
                file[f"{path.name}/{name}"] = result[name]


if __name__ == "__main__":
    main(*sys.argv[1:])
