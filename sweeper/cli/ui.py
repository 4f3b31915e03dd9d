"""`ui`: MLflow's own UI on loopback, with a link to each sweep's best probes."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from sweeper.api.plain import absolute
from sweeper.cli.app import RUNS, app
from sweeper.display import terminal
from sweeper.environment import NO_TELEMETRY, quiet
from sweeper.errors import BadInput
from sweeper.tracking.destination import Destination

HOST = "127.0.0.1"
SECONDS_TO_START = 120

Port = Annotated[int, Parameter(validator=validators.Number(gt=0, lt=65536))]


@app.command
def ui(*, out: Path = RUNS, port: Port = 5000, tracking_uri: str | None = None) -> None:
    """Start the MLflow UI on this machine."""
    from mlflow import MlflowClient

    from sweeper.results import folder
    from sweeper.run.publish import Publisher
    from sweeper.tracking import database, experiments, views

    out, destination = absolute(out), Destination.of(tracking_uri)
    names, log = [sweep.folder.name for sweep in folder.opened(out)], out / "sweeper-ui.log"
    with terminal.chatter_to(log) as screen, quiet(log):
        for line in destination.announcement():
            screen.print(line)
        # This rebuilds a database that was deleted. A running sweep keeps its own up to date.
        with suppress(folder.Busy), folder.exclusive(out):
            for name in names:
                (publisher := Publisher(out / name, destination)).final()
                if publisher.tracker.trouble:
                    raise BadInput(f"MLflow cannot be updated: {publisher.tracker.trouble}")
                for line in publisher.tracker.notes():
                    screen.print(line)
        if not (destination.uri or database.file_in(out).exists()):
            raise BadInput(f"The sweep in {out} has not written to MLflow yet. Try again soon.")
        uri = destination.uri or database.uri_of(database.file_in(out))
        site = re.sub("//[^/]*@", "//", uri) if destination.is_server else f"http://{HOST}:{port}"
        lines = []
        for name in names:
            if found := experiments.find(MlflowClient(uri), out / name, destination):
                route = views.route(found.experiment_id, found.tags)
                lines.append(f"{name}: {site.rstrip('/')}/{route}")
            if (report := out / name / "report.html").exists():
                lines.append(f"  report: {report}")
        if destination.is_server:
            screen.print("\n".join(lines))
            return
        screen.print("Starting MLflow...")
        with _server(uri, port, log) as server, suppress(KeyboardInterrupt):
            screen.print("\n".join([*lines, "Ctrl-C stops it."]))
            server.wait()


@contextmanager
def _server(uri: str, port: int, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise BadInput(f"Port {port} cannot be used: {error.strerror}. Try --port.") from error
    command = ["mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    settings = {
        "MLFLOW_BACKEND_STORE_URI": uri,  # not an argument, where `ps` would show its password
        "MLFLOW_ARTIFACTS_DESTINATION": (log.parent / "mlartifacts").as_uri(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    server = subprocess.Popen(
        [sys.executable, "-P", "-m", *command],
        env=os.environ | settings | NO_TELEMETRY,
        start_new_session=True,  # so that it can be stopped together with its children
    )
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        deadline = time.monotonic() + SECONDS_TO_START
        while not _answers(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise BadInput(f"MLflow did not start; {log} says why.")
            time.sleep(0.3)
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def _answers(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0
