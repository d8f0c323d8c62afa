"""What anyone who quotes a score must be told. The report and the model both carry these."""

import numpy as np

from flawline.config.task import Task
from flawline.data.prepared import Prepared
from flawline.data.split import STRETCH, goes_by_time
from flawline.evaluation.budget import FEW_DEFECTS, FEWEST, is_lone_condition
from flawline.evaluation.heldout import HeldOut
from flawline.runtime.decision import evidence_from
from flawline.support.errors import some


def caveats(task: Task, data: Prepared, held: HeldOut, generated: bool) -> list[str]:
    notes = ["The images are generated: these scores say nothing about real surfaces."] if generated else []
    notes += _about_groups(task, data)
    if task.tuned:
        notes.append("Settings were tuned on groups that are also scored here, so the score is optimistic.")
    if task.image.mode == "detector":
        notes += _untested(data, held) + _lone_conditions(task, held)
    sound = int((held.images.truth == held.shipped.normal_index).sum())
    if task.budgeted and sound < FEWEST:
        notes.append(
            f"Only {sound} sound images could be held out, too few to set the threshold from "
            "decide.false_alarms. Add sound images."
        )
    return notes


def _about_groups(task: Task, data: Prepared) -> list[str]:
    images, notes = data.images, []
    if task.split.by == "random":
        return [
            "Images were split at random, so one belt or specimen is on both sides and the score is optimistic."
        ]
    if not (images["given_group"] != "").any() and not goes_by_time(images, task.data.open_ended):
        notes.append(
            "Groups are unknown, so the score may be optimistic: only images that share pixels were kept together."
        )
    if task.data.fold and images["leak"].any():
        notes.append(
            f"{images['leak'].sum()} images share a scene with another of the given folds, "
            "so the score may be optimistic."
        )
    if images["group"].str.contains(STRETCH, regex=False).any():
        notes.append(
            "The sound images are taken to show one belt or specimen, so it was tested on other stretches of itself. "
            "Nothing is known about another belt or specimen."
        )
    return notes


def _lone_conditions(task: Task, held: HeldOut) -> list[str]:
    sound = held.images[held.images.truth == held.shipped.normal_index]
    lone = sound[is_lone_condition(evidence_from(sound.score), sound.groups, task)]
    if not len(lone.groups):
        return []
    return [
        f"{len(lone.groups)} images ({some(np.unique(lone.groups).tolist())}) are like no others, perhaps in their light. "
        f"A model that had not seen them found most of them odd, and alarmed on {lone.alarmed.sum()}. "
        "The shipped model has learnt them, so they do not set its threshold. "
        "Expect such alarms in any light that the sound images do not show."
    ]


def _untested(data: Prepared, held: HeldOut) -> list[str]:
    """A class can be tested only if one fold holds it while another teaches it."""
    if (real := int(data.damaged.sum())) < FEW_DEFECTS and held.made_scored:
        basis = f"chiefly, since only {real} real can be tested" if real else "only"
        return [
            f"Recall was measured on made defects {basis}. Real damage may be caught less often. "
            "Mark some on the review page to find out."
        ]
    head, folds = held.shipped, data.images["fold"].to_numpy()
    shown_in = {name: set(folds[data.image_classes[:, k]]) for k, name in enumerate(head.classes)}
    if lonely := [name for name in head.severity if len(shown_in[name]) < 2]:
        return [
            f"All the marks of {some(lonely)} are in one fold, so it could not be tested whether new ones are found. "
            "Mark one on another belt or specimen."
        ]
    return []
