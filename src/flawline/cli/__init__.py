"""The `flawline` command. Heavy imports happen inside the command that needs them."""

import sys
from typing import Annotated

import typer

from flawline.cli import predict, project, review, studies, ui, watch
from flawline.support.errors import FlawlineError
from flawline.support.process import collect_seldom, exit_quickly

_EXIT_QUICKLY = ("stage", "init", "validate", "promote")  # They import much, and leave no thread running.

app = typer.Typer(
    help="From pictures of a surface to a checked ONNX inspection model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    project.init,
    project.validate,
    review.review,
    review.promote,
    predict.predict,
    predict.optimise,
    watch.watch,
    watch.events,
    watch.acknowledge,
    studies.tune,
    studies.compare,
    studies.generate,
    ui.ui,
    project.stage,
):
    app.command()(command)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        typer.echo(f"flawline {version('flawline')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    pass


def main() -> None:
    # Redirected output would otherwise take the locale's encoding, which may lack a name's letters.
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    name = sys.argv[1] if len(sys.argv) > 1 else ""
    if name != "watch":  # It must free its frames promptly.
        collect_seldom()
    try:
        app()
    except SystemExit as ending:
        if name in _EXIT_QUICKLY and not ending.code:
            exit_quickly()
        raise
    except FlawlineError as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"Error: this command needs {error.name}. Install Flawline with its `train` extra.")
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        sys.exit(1)
    except OSError as error:
        sys.exit(f"Error: {error}")
