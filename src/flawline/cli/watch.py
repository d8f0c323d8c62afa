"""`flawline watch`, and the commands for its event log."""

import re
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import flawline
from flawline.live import EVENTS

LogFolder = Annotated[Path | None, Argument(help="The event log's folder.", show_default=str(EVENTS))]
LogConfig = Annotated[Path | None, Option(help="The settings file of `flawline watch`, to find its log.")]


def watch(
    model: Annotated[Path, Argument(help="A model file written by Flawline.")],
    sources: Annotated[
        list[str] | None, Argument(help="Video files, folders, rtsp:// or http:// streams, or usb:0.")
    ] = None,
    config: Annotated[Path | None, Option(help="YAML file of cameras, alarm levels, PLC and broker.")] = None,
    events: Annotated[Path | None, Option(help="Folder of the event log.", show_default=str(EVENTS))] = None,
    roi: Annotated[
        str | None,
        Option(
            help="Inspect LEFT,TOP,RIGHT,BOTTOM, a mask image's white part, or `all`.",
            show_default="the model's",
        ),
    ] = None,
    scale: Annotated[float | None, Option(help="Resize frames by this.", show_default="the model's")] = None,
    confirm: Annotated[
        str | None, Option(metavar="N/M", help="Frames that an alarm needs.", show_default="2/3; folders 1/1")
    ] = None,
    line_scan: Annotated[
        bool | None,
        Option(help="Each frame continues the one before.", show_default="in a folder, where they join"),
    ] = None,
    fps: Annotated[float | None, Option(help="Frames a second of a recording that does not say.")] = None,
    once: Annotated[bool, Option("--once", help="Exit when a folder's files are inspected.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Count alarms per hour; no PLC, broker, log or page.")
    ] = False,
    every_frame: Annotated[bool, Option("--every-frame", help="Also print each frame's verdict.")] = False,
    page: Annotated[bool | None, Option(help="Serve the operator page.", show_default="page")] = None,
    host: Annotated[str | None, Option(help="The page's address.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, Option(help="The page's port.", show_default="8750, or a free one")] = None,
    token: Annotated[
        str | None, Option(envvar="FLAWLINE_TOKEN", help="The page's password; needed beyond loopback.")
    ] = None,
    threads: Annotated[int | None, Option(min=1, help="CPU threads for the model.")] = None,
    provider: Annotated[str, Option(help="cpu, cuda or openvino.")] = "cpu",
) -> None:
    """Inspect cameras, videos or folders live, and raise alarms. Prints JSON lines."""
    from flawline.live.credentials import exclude_from_git
    from flawline.live.loop import Watch
    from flawline.live.plc import fault_on_failure
    from flawline.live.settings import list_secret_files, read_settings
    from flawline.live.shutdown import stopping
    from flawline.web.operator import OperatorServer

    for secret_file in list_secret_files(config) if config else ():
        exclude_from_git(secret_file, _say)
    camera = {"roi": roi, "scale": scale, "confirm": _n_of_m(confirm), "line_scan": line_scan, "fps": fps}
    settings = read_settings(
        config,
        sources or [],
        camera=camera,
        page={"enabled": page, "host": host, "port": port, "token": token},
        events=events,
        once=once or None,
        dry_run=dry_run or None,
        every_frame=every_frame or None,
    )
    # Not sys.stdout itself: Python flushes that at exit, and would hang on a reader that has stalled.
    out = open(sys.stdout.fileno(), "w", closefd=False)  # noqa: SIM115
    with fault_on_failure(None if settings.dry_run else settings.modbus):
        run = Watch(
            flawline.load(model, threads=threads, provider=provider), settings, out, _say, OperatorServer
        )
        _mention_model_in_use(model)
        with stopping(run.stop):
            cameras = run.run()["cameras"]
    for counts in cameras:
        _say(_sentence(counts))
    if any(counts["unreadable"] or counts["skipped"] for counts in cameras) and not run.stop.is_set():
        raise typer.Exit(1)


def events(
    folder: LogFolder = None,
    out: Annotated[Path | None, Option(help="Write here, not to standard output.")] = None,
    config: LogConfig = None,
) -> None:
    """Export the event log of `flawline watch` as CSV."""
    from flawline.live.events import COLUMNS, EventLog
    from flawline.live.settings import log_folder
    from flawline.runtime.sheets import write_csv
    from flawline.support.atomic import replacing

    with closing(EventLog(log_folder(folder, config))) as log:
        if out is None:
            write_csv(sys.stdout, COLUMNS, log.rows())
        else:
            with replacing(out) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
                write_csv(stream, COLUMNS, log.rows())


def acknowledge(folder: LogFolder = None, config: LogConfig = None) -> None:
    """Release a latched stop. A running `flawline watch` follows at once."""
    from flawline.live.latch import release
    from flawline.live.settings import log_folder

    stops, running = release(log_folder(folder, config))
    if stops:
        typer.echo(
            f"Acknowledged stops: {stops}" + ("" if running else ". The coil clears when watch starts.")
        )
    elif running:
        typer.echo("No stop is latched.")
    else:
        typer.echo("The log holds no stop. If the stop coil is on, start watch and acknowledge then.")


def _n_of_m(text: str | None) -> list[str] | None:
    if text is not None and not re.fullmatch(r" *[0-9]+ */ *[0-9]+ *", text):
        raise flawline.FlawlineError("--confirm takes whole numbers, such as 2/3")
    return re.findall(r"\d+", text) if text else None


def _mention_model_in_use(model: Path) -> None:
    """A project's newest model may be one that was compared with the model in use, and turned down."""
    in_use = model.with_name("in-use.onnx")
    if model.name == "model.onnx" and in_use.is_file() and in_use.read_bytes() != model.read_bytes():
        _say(f"This is the newest model, not the one in use, which is {in_use}.")


def _say(text: str) -> None:
    with suppress(OSError):  # the terminal may have closed
        typer.echo(text, err=True)


def _sentence(counts: dict) -> str:
    text = (
        "{camera}: frames inspected {inspected}, skipped {skipped}, unreadable {unreadable}; alarms {alarms}"
    )
    if counts["seconds"]:
        text += " in {seconds:.1f} s, or {alarms_per_hour} an hour, of which {stops_per_hour} stop the belt"
    elif counts["inspected"] > 1:
        text += " (give --fps for a rate per hour)"
    faults = [f"{name} {count}" for name, count in counts["fault"].items()]
    return text.format(**counts) + (f"; faults: {', '.join(faults)}" if faults else "")
