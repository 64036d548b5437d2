import numpy as np
import torch
from numpy.testing import assert_allclose
from PIL import Image
from torchvision.ops import roi_align

import pipeline
from tests.seeded import GOLDEN

PHOTO = GOLDEN / "photo_coffee.png"


@torch.inference_mode()
def test_it_agrees_with_transformers_own_pipeline():
    from transformers import AutoImageProcessor, DetrForObjectDetection

    detector = pipeline.load_detector("detr-r50", device="cpu")
    (ours,) = detector([PHOTO])

    name = "facebook/detr-resnet-50"
    processor, model = AutoImageProcessor.from_pretrained(name), DetrForObjectDetection.from_pretrained(name).eval()
    inputs = processor(Image.open(PHOTO).convert("RGB"), return_tensors="pt")
    (theirs,) = processor.post_process_object_detection(model(**inputs), 0.9, [(320, 450)])
    best = theirs["scores"].argsort(descending=True)
    assert "cup" in [detector.labels.classes[index] for index in ours.classes[: len(best)]]
    assert ours.classes[: len(best)].tolist() == theirs["labels"][best].tolist()
    assert_allclose(ours.boxes[: len(best)], np.clip(theirs["boxes"][best], 0, [450, 320] * 2), atol=1)

    last_map = model.model.backbone(inputs["pixel_values"], inputs["pixel_mask"])[-1][0]
    scale = inputs["pixel_values"].shape[2] / 320 / 32
    features = roi_align(last_map, [torch.from_numpy(ours.boxes)], 7, scale, aligned=True).mean(dim=(2, 3))
    assert torch.cosine_similarity(features, torch.from_numpy(ours.features)).min() > 0.999
