"""The folded model beside the plain transcription, and what a score may depend on."""

from copy import deepcopy

import numpy as np
import pytest
import torch

from extractors.devices import to_device
from kbgn.data.batches import replies_batch
from kbgn.data.dialogs import TrainingData
from kbgn.data.vocabulary import END, START, UNKNOWN
from kbgn.evaluation import rank_options, score_options
from kbgn.metrics import metrics_of
from kbgn.presets import PRESETS
from kbgn.processes import Processes
from kbgn.training.optimizer import Optimizer
from tests.dialogs import own_dialogs
from tests.model.conftest import make_model
from tests.reference.kbgn import PlainKBGN, plain_batch

VARIANTS = [(preset, {}) for preset in PRESETS] + [("kbgn", {"blind": True}), ("kbgn", {"contextual": True})]


def whole_batch(data, decoder="both"):
    return TrainingData(data, decoder).batch(data.dialogs, data.dialogs)


def trained(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def scores(model, data):
    return [score_options(model, data, ranker, Processes())[1] for ranker in ("disc", "gen")]


@pytest.mark.parametrize(("preset", "inputs"), VARIANTS)
def test_outputs_and_gradients_equal_the_printed_equations(preset, inputs, make_data):
    dialogs = own_dialogs()
    dialogs[0]["caption"] = ""
    data = make_data(dialogs, **inputs)
    model = make_model(data, preset=preset)
    plain, batch, theirs = PlainKBGN(model), whole_batch(data), plain_batch(data, data.dialogs)
    knowledge = plain.encode(theirs)
    torch.testing.assert_close(model.encode(batch.context).knowledge.flatten(0, 1), knowledge, rtol=0, atol=1e-9)
    losses = model(batch), plain.loss(theirs)
    torch.testing.assert_close(*losses, rtol=0, atol=1e-9)
    gradients = [torch.autograd.grad(loss, trained(model)) for loss in losses]
    names = [name for name, _ in model.named_parameters() if name != "words.elmo"]
    for name, ours, expected in zip(names, *gradients, strict=True):
        largest = expected.abs().max().item()  # The printed graphs make nodes alike, so some are below 1e-9.
        torch.testing.assert_close(ours, expected, rtol=0, atol=min(1e-9, 1e-15 + 1e-5 * largest), msg=name)
        assert ours.any(), f"{name} gets no gradient"
    for ours, scorer in zip(scores(model, data), (plain.disc_scores, plain.gen_scores), strict=True):
        np.testing.assert_allclose(ours, scorer(knowledge, theirs).detach(), atol=1e-5)  # Scores are kept as float32.


@pytest.mark.parametrize(("is_half", "tolerance"), [(False, 1e-4), (True, 3e-2)])
def test_lower_precisions_are_close(is_half, tolerance, make_data):
    """float32 takes other kernels than float64, and float16 is the GPU's path."""
    data = make_data()
    results = []
    for dtype, half in ((torch.float64, False), (torch.float32, is_half)):
        model = make_model(data).to(dtype)
        with Processes(is_half=half).precision():
            loss = model(whole_batch(data))
        results.append(torch.cat([loss[None], *map(torch.flatten, torch.autograd.grad(loss, trained(model)))]))
    assert (results[0] - results[1]).norm() / results[0][1:].norm() < tolerance


@pytest.mark.parametrize("contextual", [False, True])
@pytest.mark.parametrize("preset", ["kbgn", "kbgn-plus", "t-rrel"])
def test_a_round_never_sees_its_answer_the_future_or_its_batch_mates(preset, contextual, make_data):
    dialogs = own_dialogs()
    data = make_data(dialogs, contextual=contextual)
    model = make_model(data, preset=preset)
    before = scores(model, data)
    changed = deepcopy(dialogs[1])  # Its three rounds are rows 2 to 4.
    second = changed["rounds"][1]
    second["answer"] = next(option for option in second["options"] if option != second["answer"])
    changed["rounds"] += own_dialogs(seed=5)[2]["rounds"]
    after = scores(model, make_data([changed], contextual=contextual, vocabulary=data.vocabulary))
    for old, new in zip(before, after, strict=True):
        np.testing.assert_allclose(new[:2, :3], old[2:4, :3], atol=1e-6)
        assert np.abs(new[2, :3] - old[4, :3]).max() > 1e-5, "the next round does read that answer"


@pytest.mark.parametrize("contextual", [False, True])
def test_a_generative_step_never_sees_the_word_it_predicts(contextual, make_data):
    """If it did, the probabilities of all the words that could come next would not add up to 1."""
    data = make_data(contextual=contextual)
    model, size = make_model(data), len(data.vocabulary)
    knowledge = model.encode(data.context(data.dialogs[:1])).knowledge[0, :1]
    tokens = np.array([[5, word, 3 + word % 7] for word in range(size)])
    replies = replies_batch(tokens, np.full(size, 3), np.zeros(size, int), 1)

    def through(steps):
        return model.gen.log_probabilities(model.words, knowledge, replies._replace(steps=replies.steps[:, steps]))

    assert through(slice(1)).std() == 0
    assert through(slice(1, 2)).exp().sum().item() == pytest.approx(1, abs=1e-9)


def test_beam_search_gives_the_scores_that_ranking_does(make_data):
    data = make_data()
    model = make_model(data, spread=1)
    with torch.no_grad():
        knowledge = model.encode(data.context(data.dialogs[:1])).knowledge[0, :1]
        written = model.gen.write(model.words, knowledge[0], 4)
        for reply, score in written:
            replies = replies_batch(np.array([reply]), np.array([len(reply)]), np.zeros(1, int), 1)
            assert model.gen.log_probabilities(model.words, knowledge, replies).item() == pytest.approx(score)
            assert not {START, END, UNKNOWN} & set(reply)
    assert len(written) == 4 and written == sorted(written, key=lambda reply: -reply[1])


@pytest.mark.parametrize("decoder", ["disc", "gen"])
@pytest.mark.parametrize("preset", PRESETS)
def test_it_overfits_a_few_dialogs(preset, decoder, make_data):
    data = make_data(own_dialogs(3))
    model = make_model(data, torch.float32, None, preset=preset, decoder=decoder, width=32, embedding_width=16)
    optimizer, batch = Optimizer(model, Processes()), whole_batch(data, decoder)
    assert any(optimizer.step(batch, 5e-3) < 0.05 for _ in range(600))
    assert metrics_of(rank_options(model, data, decoder, Processes()), data.text)["r1"] == 1


def test_a_training_step_reads_nothing_back_from_the_device(make_data):
    """Tensors on the meta device have no values, so any read would raise."""
    data = make_data()
    model = make_model(data, torch.float32, dropout=0.5).to("meta")
    model(to_device(whole_batch(data), torch.device("meta"))).backward()
    assert all(parameter.grad.is_meta for parameter in trained(model))
