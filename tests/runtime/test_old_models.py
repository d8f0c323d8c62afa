"""Models that earlier releases wrote give the answers that those releases gave, which are saved beside them."""

import numpy as np
import pytest
from projects import ROOT, read_json

import flawline

FIXTURES = ROOT / "tests/fixtures"


def pictures():
    """Drawn here, so that a change to the sample does not change them."""
    rng = np.random.RandomState(0)  # The one generator that NumPy promises never to change.
    frame = 90 + np.kron(rng.normal(0, 4, (200, 300)), np.ones((2, 2)))
    torn = frame.copy()
    torn[30:220, 120:132] *= 0.3
    noise = rng.randint(0, 255, (256, 256))
    drawn = [frame[:256, :256], torn[:256, :256], frame, torn, torn / 4, noise, 0 * noise]
    return [each.astype(np.uint8) for each in drawn]


def answers(path):
    return [
        {"row": each.row(), "note": each.note, "findings": each.finding_rows()}
        for each in flawline.load(path).predict(pictures())
    ]


@pytest.mark.parametrize("name", ["model-v1", "model-v2", "model-v3"])
def test_an_old_model_gives_its_old_answers(name):
    saved = read_json(FIXTURES / f"{name}.answers.json")
    assert any(each["findings"] for each in saved)
    for now, then in zip(answers(FIXTURES / f"{name}.onnx"), saved, strict=True):
        assert now["note"] == then["note"]
        assert {column: now["row"][column] for column in then["row"]} == pytest.approx(then["row"], abs=1e-3)
        for finding, old in zip(now["findings"], then["findings"], strict=True):
            assert {column: finding[column] for column in old} == pytest.approx(old, abs=1e-3)
