"""The stages of dvc.yaml as a Kubeflow pipeline. Run it in the project's folder:

python pipeline/kubeflow.py IMAGE --volume CLAIM
"""

import argparse

import networkx
from dvc.repo import Repo
from kfp import compiler, dsl

MOUNT = "/project"


def stage(project: str, command: str) -> None:
    import shlex
    import subprocess

    subprocess.run(shlex.split(command), cwd=project, check=True)


def build(image: str, volume: str | None = None) -> dsl.base_component.BaseComponent:
    """Every step works in one project folder: on a cluster, the volume claim mounted at /project."""
    step = dsl.component(stage, base_image=image, install_kfp_package=False)
    with Repo() as repo:
        graph = repo.index.graph  # An edge leads from a stage to one that it needs.

    @dsl.pipeline(name="flawline")
    def pipeline(project: str = MOUNT) -> None:
        def add(name: str, command: str, after: list[dsl.PipelineTask]) -> dsl.PipelineTask:
            # Kubeflow's cache cannot see the files, so it would skip a stage whose data has changed.
            task = step(project=project, command=command).set_display_name(name).set_caching_options(False)
            if volume:
                from kfp import kubernetes

                kubernetes.mount_pvc(task, pvc_name=volume, mount_path=MOUNT)
            return task.after(*after)

        tasks = {}
        for each in networkx.topological_sort(graph.reverse()):
            tasks[each] = add(each.addressing, each.cmd, [tasks[needed] for needed in graph[each]])
        add("commit", "dvc commit --force", list(tasks.values()))

    return pipeline


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", help="an image built from Flawline's Dockerfile")
    parser.add_argument("--volume", required=True, help="the persistent volume claim that holds the project")
    parser.add_argument("--out", default="kubeflow.yaml")
    options = parser.parse_args()
    compiler.Compiler().compile(build(options.image, options.volume), options.out)
