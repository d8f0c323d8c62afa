from types import SimpleNamespace

import numpy as np
import pytest

from flawline.evaluation.metrics import Outcome
from flawline.evaluation.stress import stress_table
from flawline.runtime.spec import Head

HEAD = Head(name="damage", classes=["perfect", "tear"], normal="perfect", severity=["tear"])


def outcome(truth, predicted):
    groups, nothing = np.arange(len(truth)) // 4, np.zeros(len(truth))
    return Outcome(truth, predicted, np.eye(2)[predicted], groups, nothing, predicted == 1, nothing > 0)


def table(truth, taken, **conditions):
    stressed = {name: outcome(truth, each) for name, each in {"as taken": taken, **conditions}.items()}
    return stress_table(SimpleNamespace(stressed=stressed, shipped=HEAD))


def test_the_change_is_paired_and_alarms_are_counted():
    truth = np.arange(200) % 2
    taken = np.where(np.arange(200) < 40, 1 - truth, truth)  # Ten whole groups are wrong.
    rows = table(truth, taken, blur=taken, dust=np.ones_like(truth))
    assert (rows["blur"]["change"], rows["blur"]["changed"]) == (0, 0)
    # Unpaired, the ten wrong groups would give about 0.15. No change in 200 images still allows 1.8% to change.
    assert -rows["blur"]["change_low"] == rows["blur"]["change_high"] == pytest.approx(0.018, abs=1e-3)
    assert (rows["as taken"]["caught"], rows["as taken"]["false_alarms"]) == ([80, 100], [20, 100])
    assert rows["dust"]["change"] == pytest.approx(1 / 3 - 0.8) and rows["dust"]["change_high"] < 0
    assert (rows["dust"]["false_alarms"], rows["dust"]["changed"]) == ([100, 100], 0.5)


def test_sound_images_alone_give_false_alarms_and_no_macro_f1():
    sound = np.zeros(8, int)
    rows = table(sound, sound, dust=np.arange(8) // 6)
    assert rows["dust"] == {"count": 8, "changed": 0.25, "false_alarms": [2, 8]}
