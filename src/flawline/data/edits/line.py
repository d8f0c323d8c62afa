"""Corrections made at the line, as edits.

Training takes all of an image that is not marked for sound. An operator speaks only of one region, so a whole
frame joins the task only when that says no more than is known:

    every finding in it was answered     it joins as sound, or with the operator's boxes as its marks
    some were not, and a defect was      it joins as showing that class somewhere, which claims nothing of the rest
    some were not, and no defect was     it waits on the review page
"""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from flawline.config.params import load_params, load_task
from flawline.config.task import Task
from flawline.data.class_names import is_normal
from flawline.data.edits import log
from flawline.data.edits.log import Edit, Log, Picture
from flawline.data.label import NORMAL, sort_by_severity
from flawline.live import boxes
from flawline.live.corrections import name_of, picture_of, read_is_normal
from flawline.live.events import EventLog
from flawline.live.history import Correction, Shot, read_corrections
from flawline.live.location import DATABASE
from flawline.runtime.decode import decode, probe
from flawline.support import atomic
from flawline.support.digests import digest, file_digests
from flawline.support.layout import ADDED, LINE

ANSWERED = 0.5  # An answer covers a finding if it holds this share of the finding's box.


def load_edits(task: Task) -> Log:
    """The task's edits. One that labelled an image normal gets the normal class's current name."""
    edit_log, target = log.load(task.name), target_of(task)
    if not (normal := task.labels.normal):
        return edit_log
    edits = [
        edit.model_copy(update={"labels": edit.labels | {target: normal}})
        if edit.sound and edit.labels.get(target, normal) != normal
        else edit
        for edit in edit_log.edits
    ]
    return replace(edit_log, edits=edits)


def find_unknown_tasks(event_directory: Path) -> list[str]:
    """The task names in corrections that are neither a current nor a former name of any task."""
    corrections = read_corrections(event_directory)
    known = {name for task in load_params().tasks for name in _get_task_names(task, corrections)}
    return sorted({correction.task for correction in corrections if correction.task} - known)


def _get_task_names(task: str, corrections: Sequence[Correction]) -> set[str]:
    """`task`, and its former names: those in the corrections that its edits were imported from."""
    imported = {name for edit in log.load(task).edits for name in edit.events}
    names = {correction.task for correction in corrections if correction.task and correction.name in imported}
    return {task} | (names - set(load_params().tasks))


def take_in(task: Task, folder: Path) -> int:
    """Bring a task's edits up to date with the corrections in an event folder. Returns how many are new."""
    edits = log.load(task.name)
    taken = {edit.id for edit in edits.edits}
    # A picture that was edited on the review page keeps that edit, whatever the operator at the line said of
    # it.
    reviewed = {picture.name for edit in edits.standing if not edit.events for picture in edit.images}
    new, current = [], set()
    for place, answers in _by_picture(task, folder).items():
        # The id is a hash of the answers. Every PC gives them the same id, so a git merge does not add them
        # twice.
        said = [(each.name, each.label, each.box, each.answered) for each in answers]
        current.add(number := digest(answers[0].task or task.name, said)[:16])
        if number not in taken and place.name not in reviewed and (change := _change(task, answers, place)):
            first = answers[0]
            note = f"Corrected at the line: {first.camera}, {first.time}"
            events = [each.name for each in answers]
            new.append(Edit(id=number, task=task.name, note=note, events=events, **change))
    withdrawn = [
        Edit(task=task.name, undoes=edit.id, note="Withdrawn or changed at the line")
        for edit in edits.standing
        if edit.events and edit.id not in current and any(_holds(folder, name) for name in edit.events)
    ]
    log.append([*withdrawn, *new])
    return sum(len(edit.events) for edit in new)


def _holds(folder: Path, name: str) -> bool:
    """Whether the event is this log's. Another line's log, or an emptied one, withdraws no correction."""
    if not (folder / DATABASE).is_file():
        return False
    with closing(EventLog(folder)) as events:
        event = events.get(int(name.partition("-")[0]))
    if event is None:
        return False
    # Flawline 0.2 and 0.3 named a correction after its picture's bytes.
    picture = picture_of(folder, event)
    return name == name_of(event) or name == f"{event['id']}-{file_digests([str(picture)])[0][:8]}"


def _by_picture(task: Task, folder: Path) -> dict[Path, list[Correction]]:
    """The task's corrections, by where their picture is to lie. Several events may share a frame."""
    corrections = read_corrections(folder)
    task_names = _get_task_names(task.name, corrections)
    corrections = [correction for correction in corrections if correction.task in {*task_names, None}]
    owners = {label: _tasks_with(label) for label in {each.label for each in corrections if not each.task}}
    own = [each for each in corrections if each.task or owners[each.label] == [task.name]]
    together: dict[Path, list[Correction]] = {}
    for each, place in zip(own, places_of(task, own), strict=True):
        if task.image.mode == "tiles" and each.box:  # A classifier takes only the tile that was answered.
            place = place.with_name(f"{place.stem}-{digest(each.box)[:6]}.png")
        together.setdefault(place, []).append(each)
    return together


def _tasks_with(label: str) -> list[str]:
    """An old correction does not name its task, so it joins one only if no other has its class."""
    found = []
    for name in load_params().tasks:
        labels = load_task(name).labels
        known = {each for names in labels.known.values() for each in names}
        if label in {*known, *labels.severity, labels.normal or NORMAL}:
            found.append(name)
    return found


def _change(task: Task, answers: Sequence[Correction], place: Path) -> dict[str, Any] | None:
    """The fields of the edit, with the picture copied into the project. None if it must wait for a look."""
    first, normal = answers[0], task.labels.normal or NORMAL
    if task.image.roi and not first.whole:  # The task's region would fall on another part of it.
        return None
    defects = [answer for answer in answers if not _is_normal_answer(task, answer)]
    classes = {task.labels.map.get(answer.label, answer.label): answer.label for answer in defects}
    worst = classes[sort_by_severity(classes, task.labels)[0]] if defects else normal
    change: dict[str, Any] = {"labels": {target_of(task): worst}, "sound": not defects}
    if task.image.mode == "tiles" and first.box:
        return change | {"images": [keep(task, first, place, around=first.box)]}
    if task.image.mode == "detector":
        answered = all(_is_answered(found.box, answers) for found in first.findings)
        if not answered and not defects:
            return None
        # Corrections from 0.2 and 0.3 give no marks: their box is one tile, which may cut a long tear short.
        if answered and defects and all(each.box and each.task for each in defects):
            size = list(probe(first.picture).size)
            change = {"mark": [{"label": each.label, "box": each.box, "size": size} for each in defects]}
    return change | {"images": [keep(task, first, place)]}


def _is_normal_answer(task: Task, answer: Correction) -> bool:
    """Also true for a former name of the normal class, which the model at the line may still use."""
    labels = task.labels
    if labels.map.get(answer.label, answer.label) == (labels.normal or NORMAL):
        return True
    if (stored := read_is_normal(answer.picture)) is not None:
        return stored
    former_names = {edit.labels.get(target_of(task)) for edit in log.load(task.name).edits if edit.sound}
    return answer.label not in labels.severity and (answer.label in former_names or is_normal(answer.label))


def target_of(task: Task) -> str:
    """The one that `watch` alarms on: the first that has the normal class."""
    known, targets = task.labels.known, task.data.targets or ["label"]
    return next((name for name in targets if task.labels.normal in known.get(name, [])), targets[0])


def _is_answered(finding: boxes.Box, answers: Sequence[Correction]) -> bool:
    for answer in answers:
        if answer.box is None:
            return True
        if (common := boxes.common(finding, answer.box)) and _area(common) >= ANSWERED * _area(finding):
            return True
    return False


def _area(box: boxes.Box) -> int:
    width, height = boxes.size(box)
    return width * height


def places_of(task: Task, shots: Sequence[Shot]) -> list[Path]:
    """Where frames from the line lie once they have joined the task. Events of one frame get one place."""
    contents = file_digests([str(shot.picture) for shot in shots])
    places: dict[str, Path] = {}
    for shot, content in zip(shots, contents, strict=True):
        minute = shot.time[:16].replace(":", "-") or "undated"
        places.setdefault(content, ADDED / task.name / LINE / f"{minute}-{content[:8]}.jpg")
    return [places[content] for content in contents]


def group_of(shot: Shot) -> str:
    """A camera's frames of one hour are too alike to fall in two folds."""
    return f"{shot.camera} {shot.time[:13].replace('T', ' ')}h" if shot.time else "the line"


def keep(task: Task, shot: Shot, place: Path, around: boxes.Box | None = None) -> Picture:
    """Copy a frame into the project at the scale of the task's images or, with `around`, the tile there."""
    if not os.path.exists(place):  # Edits know it by its bytes, which must therefore stay.
        if around or shot.scale != 1:
            _save_part(task, shot, around, place)
        else:
            atomic.write(place, shot.picture.read_bytes())
    return log.pictures_of({str(place): group_of(shot)})[0]


def _save_part(task: Task, shot: Shot, around: boxes.Box | None, place: Path) -> None:
    image = decode(shot.picture, colour=probe(shot.picture).colour)[0].image
    if around:
        side = round(task.image.tile / task.image.scale / shot.scale)
        image = image.crop(boxes.square_at(*boxes.centre(around), side, image.size))
    width, height = (max(1, round(length * shot.scale)) for length in image.size)
    with atomic.replacing(place) as draft:
        image.resize((width, height)).save(draft, quality=95)
