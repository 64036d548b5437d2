"""The float32 backbone and head of each R101 model under torch's inductor, ONNX Runtime and OpenVINO, beside ours.

Needs `pip install onnx onnxruntime openvino`. The peers get res5 alone, on regions that are already pooled; our
head's time includes its pooling.
"""

import tempfile
import time
import warnings
from pathlib import Path

import torch
from PIL import Image

import pipeline
from benchmarks.measure import print_table, sample, seconds
from extractors.images.decode import Picture
from extractors.prefetch import usable_cores
from tests.reference.faster_rcnn import PlainFasterRCNN
from tests.seeded import seeded_arrays, seeded_checkpoint

BOXES_PER_CALL = 20


class Wrapped(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def runtimes(function, example, file):
    import onnxruntime
    import openvino

    with torch._inductor.config.patch(freezing=True):
        compiled, channels_last = (
            torch.compile(Wrapped(function).eval()),
            example.contiguous(memory_format=torch.channels_last),
        )
        compiled(channels_last)
    yield lambda: compiled(channels_last).numpy()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Wrapped(function).eval(), (example,), file, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    yield lambda: session.run(None, {"x": example.numpy()})[0]
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": usable_cores(),
        "ENABLE_HYPER_THREADING": True,
    }
    model = openvino.Core().compile_model(file, "CPU", settings)
    yield lambda: model(example.numpy())[0]


def timed(function, example, file):
    expected, times = function(example), []
    for call in runtimes(function, example, file):
        torch.testing.assert_close(torch.from_numpy(call()), expected, rtol=0, atol=1e-3 * expected.abs().max())
        times.append(seconds(call, 4))
        time.sleep(0.5)  # Its threads spin for a while.
    return torch.tensor(times)


@torch.no_grad()
def main():
    photo, rows = Image.open(sample("coco/images/000000000151.jpg")).convert("RGB"), []
    for model, sizes in (("vg", (600, 1000, 300)), ("coco", (800, 1333, 1000))):
        plain = PlainFasterRCNN(model, seeded_arrays(model), *sizes)
        with tempfile.TemporaryDirectory() as folder:
            detector = pipeline.load_detector(
                f"frcnn-r101-{model}", weights=seeded_checkpoint(model, folder), device="cpu"
            )
            network, pixels = (
                detector.network,
                detector.network.network_pixels(detector.prepare(Picture(photo, photo.size))),
            )
            maps = network.backbone(pixels)
            boxes = plain.propose(maps, pixels.shape[:1:-1])
            ours = seconds(lambda: network.head(network.backbone(pixels)[0], boxes), 3)  # noqa: B023
            file = str(Path(folder, "model.onnx"))
            backbone = timed(plain.backbone, pixels.contiguous(), file)
            head = timed(plain.res5, torch.rand(BOXES_PER_CALL, 1024, 14, 14), file) * len(boxes) / BOXES_PER_CALL
        peers = (backbone + head).tolist()
        rows.append(
            [f"{model}, {len(boxes)} boxes", *(f"{time:.2f} s" for time in (*peers, ours)), f"{min(peers) / ours:.2f}x"]
        )
    print_table(["Model", "Inductor", "ONNX Runtime", "OpenVINO", "Ours", "Against the fastest"], rows)


if __name__ == "__main__":
    main()
