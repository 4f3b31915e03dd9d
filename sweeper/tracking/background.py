"""The second process, which alone imports MLflow and writes to it, so that no job is slowed down.

A thread would hold Python's lock while an inline job needs it, and `multiprocessing` would run the
user's script again. The process serves every sweep of its parent, and ends when the parent does.
"""

import os
import pickle
import sys
import threading
import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import NoReturn

from sweeper.environment import NO_TELEMETRY
from trainables.passwords import hidden

IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "10"}


def write(*arguments: object) -> Future[list[str]]:
    """Call `writer.write` in that process. An error comes back as its message and traceback."""
    if _started(os.getpid())[0].poll() is not None:
        _started.cache_clear()
    process, thread = _started(os.getpid())
    environment = {**IMPATIENT, **os.environ, **NO_TELEMETRY}
    return thread.submit(_call, process, (arguments, environment, Path.cwd()))


def stop() -> None:
    process, _ = _started(os.getpid())
    process.kill()
    process.wait()


@cache
def _started(parent: int) -> tuple[Popen[bytes], ThreadPoolExecutor]:
    command = [sys.executable, "-P", "-m", __name__, str(parent)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    process = Popen(
        command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment, start_new_session=True
    )
    return process, ThreadPoolExecutor(1)


def _call(process: Popen[bytes], request: object) -> list[str]:
    assert process.stdin and process.stdout
    try:
        pickle.dump(request, process.stdin)
        process.stdin.flush()
        notes, error = pickle.load(process.stdout)
    except (BrokenPipeError, EOFError):
        notes, error = [], f"its process ended with status {process.wait()}"
    if error:
        raise RuntimeError(error)
    return notes


def _serve() -> NoReturn:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing that is printed gets among the replies
    while True:
        arguments, environment, folder = pickle.load(sys.stdin.buffer)
        try:
            os.environ.clear()
            os.environ.update(environment)
            os.chdir(folder)
            from sweeper.tracking import writer  # only now that its telemetry is off

            reply = writer.write(*arguments), ""
        except Exception as error:
            reply = [], hidden(f"{str(error) or repr(error)}\n{traceback.format_exc()}")
        pickle.dump(reply, replies)
        replies.flush()


def _end_with(parent: int) -> NoReturn:
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with, args=[int(sys.argv[1])], daemon=True).start()
    _serve()
