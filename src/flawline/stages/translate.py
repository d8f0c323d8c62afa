from typing import TYPE_CHECKING

from flawline.config.task import Task
from flawline.support import atomic
from flawline.support.layout import Files

if TYPE_CHECKING:
    from flawline.data.prepared import Roles


def run(task: Task, files: Files) -> None:
    files.translation.mkdir(parents=True, exist_ok=True)
    atomic.write_json(
        files.translation / "quality.json",
        _translate(task, files) if task.method == "translated" else {},
    )


def _translate(task: Task, files: Files) -> dict:
    """A translator for each model, from that model's training images alone. The pools go to the cache."""
    # Imported here: most tasks have no source, and should not wait for torch.
    from flawline.data.prepared import Prepared
    from flawline.evaluation.review import curves, review
    from flawline.models.training import plan
    from flawline.stages import tracking
    from flawline.support import parallel
    from flawline.support.progress import Progress
    from flawline.synthesis.borrow import Borrower

    data = Prepared.load(files)
    borrower, final = Borrower(task, data), plan.final(task, data)
    roles = list({each.name: each for each in (*plan.folds(task, data), final)}.values())
    names, progress = [each.name for each in roles], Progress(len(roles))

    def job(own: "Roles") -> None:
        place = names.index(own.name), f"translator {own.name}"
        borrower.keep(own.train, lambda step, total, _: progress.update(*place, step, total))
        borrower.pool(own.train)

    parallel.each(job, roles)
    translators = {own.name: borrower.translator(own.train) for own in roles}
    # The first is a fold's, so it can be judged on images that it has not seen.
    quality = review(borrower, translators[names[0]], roles[0].train, files.translation / "sheet.png")
    with tracking.start(
        task.name, f"{task.name} translator", {"gan": task.translate.gan.model_dump()}
    ) as log:
        log.metrics(quality)
        log.attach(files.translation / "sheet.png")
        for model, gan in translators.items():
            for name, (steps, means) in curves(gan).items():
                key = f"training_{name}_loss.{model}"
                log.curves({step: {key: mean} for step, mean in zip(steps, means, strict=True)})
    return quality
