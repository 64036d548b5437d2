"""ELMo, KBGN and its training on a GPU. Nothing here downloads anything."""

import numpy as np
import pytest
import torch

import pipeline
from extractors.devices import to_device
from kbgn.data.dialogs import TrainingData
from kbgn.processes import Processes
from kbgn.training.optimizer import Optimizer
from tests.model.conftest import make_data, make_model, store  # noqa: F401

# ruff: noqa: F811


def test_elmo_equals_the_cpus(elmo_folder):
    sentences = [["is", "it", "sunny", "?"], ["is", "it"], ["no"]]
    np.testing.assert_allclose(
        *(pipeline.load_elmo(elmo_folder, device)(sentences) for device in ("cuda", "cpu")), atol=1e-5
    )


@pytest.mark.parametrize(("is_half", "tolerance"), [(False, 1e-4), (True, 3e-2)])
def test_gradients_are_close_to_the_cpus(is_half, tolerance, make_data):
    data, results = make_data(), []
    for processes in (Processes(), Processes(torch.device("cuda"), is_half)):
        model = make_model(data, torch.float32).to(processes.device)
        with processes.precision():
            model(to_device(TrainingData(data, "both").batch(data.dialogs, data.dialogs), processes.device)).backward()
        results.append(torch.cat([p.grad.flatten().cpu() for p in model.parameters() if p.requires_grad]))
    assert (results[0] - results[1]).norm() / results[0].norm() < tolerance


def test_a_step_never_waits_for_the_device(make_data):
    data, processes = make_data(), Processes(torch.device("cuda"), is_half=True)
    optimizer = Optimizer(make_model(data, torch.float32, dropout=0.5).cuda(), processes)
    batch = to_device(TrainingData(data, "both").batch(data.dialogs, data.dialogs), processes.device)
    optimizer.step(batch, 1e-3)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = optimizer.step(batch, 1e-3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_training_with_loader_processes(options, val):
    summary = pipeline.train(**options | {"device": "cuda", "batch_size": 1}, val=val, decoder="both")
    assert pipeline.evaluate(summary.out, dialogs=val, device="cuda") == pytest.approx(summary.metrics)
