from flawline.config.task import Task
from flawline.data.ingest import ingest
from flawline.data.inputs import record
from flawline.data.tables import save
from flawline.support import atomic
from flawline.support.layout import Files


def run(task: Task, files: Files) -> None:
    manifest, facts = ingest(task)
    save(manifest, files.manifest)
    atomic.write_json(files.dataset, facts.model_dump())
    atomic.write_json(files.inputs, record(task.data, task.name)["files"])
    print(f"{len(manifest)} images ({facts.format}).", *facts.notes)
