"""Real photos through detr-r50: how many of COCO's annotated objects do the stored boxes cover?"""

import json
import sys
import tempfile
from collections import defaultdict

import torch
from torchvision.ops import box_convert, box_iou

from benchmarks.measure import PIPELINE, run_command, sample
from pipeline import FeatureStore


def main():
    truth = defaultdict(list)
    for annotation in json.loads(sample("coco/instances.json").read_text())["annotations"]:
        if not annotation["iscrowd"]:
            truth[annotation["image_id"]].append(annotation["bbox"])
    with tempfile.TemporaryDirectory() as scratch:
        out = sys.argv[1] if sys.argv[1:] else scratch  # Name a folder to keep the store.
        folders = sample("coco/images"), sample("flickr8k/images")
        run = run_command(*PIPELINE, "extract", "--images", *folders, "--out", out, "--detector", "detr-r50")
        store = FeatureStore(out)
        overlaps = [
            box_iou(box_convert(torch.tensor(boxes), "xywh", "xyxy"), torch.from_numpy(store[image].boxes)).amax(dim=1)
            for image, boxes in truth.items()
        ]
    found = torch.cat(overlaps) >= 0.5
    print(run.stdout, end="")
    print(f"{run.seconds:.0f} s, {run.peak_gb:.1f} GB. Recall at IoU 0.5: {found.float().mean():.1%} of {len(found)}.")


if __name__ == "__main__":
    main()
