"""What model.onnx computes.

Flawline itself decides in `runtime.decision`. The graph repeats that rule, for one page, so that it also
answers under bare ONNX Runtime or MLflow. A test holds the two together.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flawline.models.nets.base import Net, log_sum_exp, to_unit
from flawline.models.nets.familiarity import Familiarity
from flawline.runtime.cells import PEAK_REACH
from flawline.runtime.decision import caught_classes, list_worse_classes, ranks_of
from flawline.runtime.reading import CLEAR_CLASS
from flawline.runtime.spec import Head, Spec


class Shipped(nn.Module):
    """From uint8 [B, H, W, C] at working resolution."""

    def __init__(self, net: Net, familiarity: Familiarity, spec: Spec) -> None:
        super().__init__()
        self.net, self.familiarity, self.spec = net, familiarity, spec

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        spec = self.spec
        scanned = self.net.scan(to_unit(image), spec.layout.window)
        out: dict[str, Tensor] = {}
        for head, logits, maps in zip(spec.heads, scanned.logits, scanned.maps, strict=True):
            if spec.layout.window:
                out["window_probabilities"], out["window_classes"], _ = _at_each_place(head, logits)
            probabilities, label, score = graph_verdict(head, logits, spec.geometry.mode == "detector")
            out |= {
                f"{head.name}_probabilities": probabilities,
                f"{head.name}_class": label,
                f"{head.name}_map": maps,
            }
            if head is spec.defect_head:
                out["score"] = score
        return out | {"embedding": scanned.embedding, "distance": self.familiarity(scanned.embedding)}


def graph_verdict(head: Head, logits: Tensor, peaks_only: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Logits [B, K, rows, columns] of places to the image's probabilities [B, K], class [B] and score [B]."""
    if head.alarm and head.alarm.slope:
        extent = torch.ones_like(logits[0, 0]).sum()
        allowance = head.alarm.slope * (extent / head.alarm.extent).log()
        logits = logits + allowance.clamp(0.0, head.alarm.most_lowered) * _is_normal(head)
    probabilities, labels, alarms = _at_each_place(head, logits)
    evidence = _evidence(head, logits)

    # One number that sorts as the rule does. The places that can win alone come first: an alarm, then the
    # worst class, then the surest. Among the rest, the least sure leads.
    confidence = probabilities.gather(1, labels[:, None])[:, 0]
    ranks = torch.tensor(ranks_of(head)).gather(0, labels.flatten()).view_as(labels)
    priority = torch.where(ranks > 0, 2 * (ranks + len(head.classes) * alarms) + confidence, -confidence)
    if peaks_only:
        priority = torch.where(_find_candidates(head, logits, evidence), priority, -2)
    deciding = priority.flatten(1).argmax(1, keepdim=True)

    deciding_probabilities = probabilities.flatten(2).gather(
        2, deciding[:, None].expand(-1, len(head.classes), 1)
    )
    score = (evidence.flatten(1).amax(1) / 2).sigmoid()
    return deciding_probabilities[..., 0], labels.flatten(1).gather(1, deciding)[:, 0], score


def _find_candidates(head: Head, logits: Tensor, evidence: Tensor) -> Tensor:
    """bool [B, rows, columns]: the cells that `runtime.reading.find_candidates` gives."""

    def find_peaks(values: Tensor) -> Tensor:
        highest = values[:, None]
        for side in ((2 * PEAK_REACH + 1, 1), (1, 2 * PEAK_REACH + 1)):
            highest = F.max_pool2d(highest, side, 1, (side[0] // 2, side[1] // 2))
        return values >= highest[:, 0]

    is_candidate = find_peaks(evidence)
    for name in head.severity[:-1]:
        is_clear = (
            logits[:, head.classes.index(name)] - logits[:, head.normal_index] >= evidence + CLEAR_CLASS
        )
        is_candidate = is_candidate | (is_clear & find_peaks(torch.where(is_clear, evidence, -1e4)))
    return is_candidate


def _at_each_place(head: Head, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Probabilities [B, K, rows, columns], and each place's class and whether it alarms."""
    evidence = _evidence(head, logits)
    if (head.gain, head.offset) != (1, 0):
        logits = logits + (evidence - head.gain * (evidence - head.offset))[:, None] * _is_normal(head)
    scaled = logits / head.temperature
    probabilities = (scaled - log_sum_exp(scaled)).exp()
    labels = probabilities.argmax(1)
    # Without a threshold every defect alarms, so none outranks another by it.
    alarms = torch.zeros_like(labels)
    if head.alarm:
        over = evidence >= head.alarm.threshold
        likeliest_defect = (probabilities - 2 * _is_normal(head)).argmax(1)
        under = torch.full_like(labels, head.normal_index or 0) if head.alarm.strict else labels
        labels, alarms = torch.where(over, likeliest_defect, under), over.long()
    for k in caught_classes(head):
        caught = probabilities[:, k] >= head.thresholds[head.classes[k]]
        is_worse = torch.tensor(list_worse_classes(head, k)).gather(0, labels.flatten()).view_as(labels)
        labels = torch.where(caught & ~is_worse, k, labels)
        if head.alarm:
            alarms = torch.where(caught, int(k != head.normal_index), alarms)
    return probabilities, labels, alarms


def _evidence(head: Head, logits: Tensor) -> Tensor:
    """[B, rows, columns]: the log-odds of any defect against the normal class."""
    defects = logits - 1e4 * _is_normal(head)
    return log_sum_exp(defects)[:, 0] - (logits * _is_normal(head)).sum(1)


def _is_normal(head: Head) -> Tensor:
    return torch.tensor([float(name == head.normal) for name in head.classes]).view(1, -1, 1, 1)
