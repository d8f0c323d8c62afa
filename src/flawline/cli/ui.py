"""`flawline ui`."""

import json
import os
import subprocess
import sys
import threading
import webbrowser
from contextlib import closing
from http.client import HTTPConnection
from typing import Annotated, Any

from typer import Option

from flawline.support.errors import FlawlineError

HOST, PORT = "127.0.0.1", 5000


def ui(
    port: Annotated[
        int | None,
        Option(min=1, max=65535, help=f"The port on {HOST}.", show_default=f"{PORT}, or a free one"),
    ] = None,
) -> None:
    """Open this project's runs in the MLflow UI."""
    from flawline.config.params import load_params
    from flawline.live.shutdown import stopping
    from flawline.stages import tracking
    from flawline.web.server import listen

    load_params()
    uri = tracking.store()
    if uri.startswith("http"):
        raise FlawlineError(
            "MLFLOW_TRACKING_URI names a server, which has its own UI. Open that in a browser."
        )
    with listen(
        HOST, port, usual_port=PORT
    ) as trial:  # else another program's answer would pass for MLflow's
        port = trial.getsockname()[1]
    print("Starting the MLflow UI. Ctrl-C ends it.", flush=True)
    options = ["--backend-store-uri", uri, "--host", HOST, "--port", str(port), "--workers", "1"]
    lean = os.environ | {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"
    }  # Its job runners take over a gigabyte.
    stop = threading.Event()
    with (
        stopping(stop),
        subprocess.Popen([sys.executable, "-m", "mlflow", "ui", *options], env=lean) as server,
    ):
        try:
            _attend(server, port, stop)
        finally:
            server.terminate()
    if server.returncode and not stop.is_set():
        raise FlawlineError("The MLflow UI has ended. Its own messages, above, say why.")


def _attend(server: subprocess.Popen[bytes], port: int, stop: threading.Event) -> None:
    """Show the runs as soon as the server answers. Returns when it ends, or is to end."""
    address = None
    while server.poll() is None and not stop.wait(0.3):
        if not address and (address := _address_of_runs(port)):
            print(f"The runs are at {address}", flush=True)
            if sys.stdout.isatty():
                webbrowser.open(address)


def _address_of_runs(port: int) -> str | None:
    """The table of runs of the task that ran last. None while the server is starting.

    MLflow's front page is about tracing language models, and so is an experiment's unless it is told otherwise.
    """
    try:
        experiments = _search(port, "experiments", max_results=1000)
        ids = [experiment["experiment_id"] for experiment in experiments]
        newest = _search(port, "runs", experiment_ids=ids, max_results=1)
    except (OSError, ValueError):
        return None
    page = f"experiments/{newest[0]['info']['experiment_id']}/runs" if newest else "experiments"
    return f"http://{HOST}:{port}/#/{page}?workflowType=machine_learning"


def _search(port: int, kind: str, **query: Any) -> list[dict[str, Any]]:
    # Not urllib, which would send the request to a plant's proxy.
    with closing(HTTPConnection(HOST, port, timeout=5)) as connection:
        headers = {"Content-Type": "application/json"}
        connection.request("POST", f"/api/2.0/mlflow/{kind}/search", json.dumps(query), headers)
        return json.load(connection.getresponse()).get(kind, [])
