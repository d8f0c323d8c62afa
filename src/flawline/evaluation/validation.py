"""The one figure by which settings are chosen."""

import numpy as np
from sklearn.metrics import average_precision_score

from flawline.evaluation.heldout import outcome_of
from flawline.evaluation.metrics import macro_f1
from flawline.models.training.run import Training


def validation_score(training: Training) -> float:
    """How well a model does on its validation groups, from 0 to 1.

    For a classifier it is macro-F1 on their tiles, averaged over the heads that have labels there. For a
    detector it is the average precision of defect against sound, which needs no threshold. It is 0
    unless there are images of both.
    """
    data = training.data
    scored = training.scorer().units(training.roles.validation)
    outcomes = [outcome_of(scored, index, head).labelled for index, head in enumerate(data.heads)]
    if data.geometry.mode == "detector":
        damaged = outcomes[0].truth != data.heads[0].normal_index
        is_defined = damaged.any() and not damaged.all()
        return float(average_precision_score(damaged, outcomes[0].score)) if is_defined else 0.0
    return float(np.mean([macro_f1(outcome) for outcome in outcomes if len(outcome.truth)]))
