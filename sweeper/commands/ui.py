"""`ui`: MLflow's own UI on loopback, with a link to each sweep's table of runs."""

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
from urllib.parse import urlencode

import requests

from sweeper.commands import terminal
from sweeper.config.environment import quiet
from sweeper.errors import BadInput
from sweeper.output import experiments, folder, ui_server
from sweeper.output.destination import Destination, default_uri
from sweeper.output.mlflow_views import VIEW
from sweeper.output.publish import Publisher

HOST = "127.0.0.1"
SECONDS_TO_START = 120


def run(out: Path, port: int, tracking_uri: str | None) -> None:
    plans, log = folder.saved_plans(out), out / "ui.log"
    with terminal.chatter_to(log) as screen, quiet(log):
        from mlflow import MlflowClient

        destination = Destination.of(tracking_uri)
        for line in destination.announcement():
            screen.print(line)
        # This rebuilds a database that was deleted. A running sweep keeps its own up to date.
        with suppress(folder.Busy), folder.exclusive(out):
            for plan in plans:
                (publisher := Publisher(plan, out, destination)).final()
                if publisher.tracker.trouble:
                    raise BadInput(f"MLflow cannot be updated: {publisher.tracker.trouble}")
        uri = destination.uri or default_uri(out)
        client = MlflowClient(uri)
        found = {plan.inputs.name: experiments.find(client, plan.inputs.name) for plan in plans}
        routes = {name: route(each.experiment_id) for name, each in found.items() if each}
        if destination.is_server:
            for name, path in routes.items():
                screen.print(f"{name}: {re.sub('//[^/]*@', '//', uri).rstrip('/')}{path}")
            return
        screen.print("Starting MLflow...")
        with _server(uri, port, log) as server:
            for name, path in routes.items():
                screen.print(f"{name}: http://{HOST}:{port}{path}")
                if (out / name / "report.html").exists():
                    screen.print(f"  report: http://{HOST}:{port}{experiments.report_path(name)}")
            screen.print("Ctrl-C stops it.")
            with suppress(KeyboardInterrupt):
                server.wait()


def route(experiment: str) -> str:
    """The URL path of the current cells with their scores. MLflow would open on its GenAI view."""
    view = {"workflowType": "machine_learning", "viewStateShareKey": VIEW}
    return f"/#/experiments/{experiment}/runs?{urlencode(view)}"


@contextmanager
def _server(uri: str, port: int, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise BadInput(f"Port {port} cannot be used: {error.strerror}. Try --port.") from error
    command = ["--host", HOST, "--port", str(port), "--app-dir", str(Path(__file__).parents[2])]
    settings = {
        "_MLFLOW_SERVER_FILE_STORE": uri,  # `mlflow server` gives its workers these two
        "_MLFLOW_SERVER_ARTIFACT_ROOT": (log.parent / "mlruns").as_uri(),
        "MLFLOW_TRACKING_URI": uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        ui_server.OUT: str(log.parent),
    }
    server = subprocess.Popen(
        [sys.executable, "-m", "uvicorn", *command, "--factory", f"{ui_server.__name__}:create"],
        env=os.environ | settings,
        cwd=log.parent,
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
    with suppress(requests.RequestException), requests.Session() as session:
        session.trust_env = False  # no proxy
        return session.get(f"http://{HOST}:{port}/health", timeout=2).ok
    return False
