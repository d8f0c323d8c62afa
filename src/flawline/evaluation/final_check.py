"""Keeps the headline figures true of the exported model.

Cross-validation tests other networks, at other thresholds, than the one in model.onnx. Two more measurements use
the exported threshold: on the out-of-fold scores, and on the final model's own scores. Both are optimistic, since
those images set the threshold or trained the model. So they can lower a figure, and never raise it.
"""

from itertools import product
from typing import Any

Figures = dict[str, Any]
# For each figure, +1 if higher is better.
_ALARM_RATES = {"caught": 1, "false_alarms": -1}
_CLASS_SCORES = {"accuracy": 1, "macro_f1": 1}


def limit_to_exported_model(cross_validation: Figures, checks: dict[str, Figures]) -> Figures:
    """`cross_validation`, with each figure that a check contradicts replaced by the check's, interval included.

    An alarm rate is contradicted by any worse value, and a class score by a value below its interval.
    The result also holds each measurement by itself: under `cross_validation`, and under the keys of `checks`.
    """
    figures, signs = dict(cross_validation), _ALARM_RATES | _CLASS_SCORES
    for check, (name, sign) in product(checks.values(), signs.items()):
        if name not in check or name not in figures:
            continue
        is_rate = name in _ALARM_RATES
        limit = figures[name] if is_rate else min(figures[name], cross_validation[f"{name}_low"])
        if sign * check[name] < sign * limit:
            figures |= {key: check[key] for key in (name, f"{name}_low", f"{name}_high")}
            if (bound := "separation_low" if is_rate else "gain_low") in check:  # These decide `reliable`.
                figures[bound] = min(figures[bound], check[bound])
    for source, values in ({"cross_validation": cross_validation} | checks).items():
        figures[source] = {name: values[name] for name in signs if name in values}
    return figures
