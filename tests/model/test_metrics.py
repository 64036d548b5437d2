import numpy as np
import pytest

import pipeline
from kbgn.metrics import ranks_of
from tests.dialogs import write_json
from tests.seeded import GOLDEN
from tests.support import run

GOLDEN_METRICS = np.load(GOLDEN / "metrics.npz")


@pytest.fixture
def files(tmp_path):
    golden = GOLDEN_METRICS
    rounds = [
        [{"question": 0, "answer_options": list(range(100)), "gt_index": n} for n in row]
        for row in golden["gt_index"].tolist()
    ]
    dialogs = [{"image_id": n, "caption": "", "dialog": each} for n, each in enumerate(rounds)]
    dense = zip(golden["round_id"].tolist(), golden["relevance"].tolist(), strict=True)
    ranks = ranks_of(golden["scores"].reshape(-1, 100)).tolist()
    contents = {
        "ranks": [{"image_id": n // 10, "round_id": 1 + n % 10, "ranks": row} for n, row in enumerate(ranks)][::-1],
        "dialogs": {"data": {"questions": ["q"], "answers": list(map(str, range(100))), "dialogs": dialogs}},
        "dense": [{"image_id": n, "round_id": at, "gt_relevance": values} for n, (at, values) in enumerate(dense)],
    }
    return contents, {name: write_json(tmp_path / f"{name}.json", content) for name, content in contents.items()}


def test_the_starters_values(files):
    assert (ranks_of(GOLDEN_METRICS["scores"].reshape(-1, 100)) == GOLDEN_METRICS["ranks"].reshape(-1, 100)).all()
    expected = {name: float(GOLDEN_METRICS[name]) for name in ("mrr", "r1", "r5", "r10", "mean_rank", "ndcg")}
    assert pipeline.score(**files[1]) == pytest.approx(expected, rel=1e-6)
    printed = run("score", "--ranks", files[1]["ranks"], "--dialogs", files[1]["dialogs"]).stdout
    assert f"MRR {expected['mrr']:.4f}" in printed and "NDCG" not in printed


def test_a_constant_model_scores_at_chance_even_if_the_answer_is_always_first():
    assert ranks_of(np.zeros((2000, 100)))[:, 0].mean() == pytest.approx(50.5, abs=2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda entries: entries[1:], "no entry for image 23, round 10"),
        (lambda entries: [*entries, entries[0]], "twice"),
        (lambda entries: [entry | {"ranks": [1] * 100} for entry in entries], "each of 1 to 100 once"),
    ],
)
def test_bad_ranks(files, change, message):
    write_json(files[1]["ranks"], change(files[0]["ranks"]))
    with pytest.raises(pipeline.UserError, match=message):
        pipeline.score(**files[1])
