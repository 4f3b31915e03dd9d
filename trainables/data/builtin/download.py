"""Fetch the publishers' files into the data folder, whole and verified or not at all.

`requests` is imported only to fetch, since commands that answer at once import this module.
"""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any, BinaryIO

from platformdirs import user_cache_path

from trainables import hashes
from trainables.data.records import DataError, Download

# WikiText's host is reported to turn away Python's default user agent.
USER_AGENT = "dialog-sweeper (dataset download)"
CHECK_SECONDS = 5.0
STALL_SECONDS = 60.0
RETRIES, BACKOFF_SECONDS = 6, 1.0  # the wait doubles each time
BUSY = (429, 503)
CHUNK = 1 << 16

Progress = Callable[[Download, int, int | None], None]  # bytes so far, and the total if known


def default_folder() -> Path:
    return user_cache_path("dialog-sweeper")


def missing(files: Iterable[Download], folder: Path) -> list[Download]:
    """The files that are not in `folder`, each once: datasets may share one."""
    return [file for file in dict.fromkeys(files) if not (folder / file.path).is_file()]


def digest(paths: Iterable[Path]) -> str:
    try:
        return hashes.combined(map(hashes.sha256, paths))
    except OSError as error:
        reason = f"Cannot read {error.filename}: {error.strerror}."
        raise DataError(f"{reason} Check the path.") from error


def published_digest(file: Download) -> str:
    """What `digest` gives for the publisher's own copy."""
    return hashes.combined([bytes.fromhex(file.checksum.removeprefix("sha256:"))])


def unreachable(file: Download) -> str | None:
    """Why the file cannot be had now, or None if it can. Reads the replies' headers only."""
    reasons = []
    for url in (file.url, *file.mirrors):
        try:
            with _get(url, CHECK_SECONDS) as response:
                if response.status_code in BUSY:  # a server that asks us to wait has not refused
                    return None
                response.raise_for_status()
                if not response.headers.get("Content-Type", "").startswith("text/html"):
                    return None
                reasons.append("the server sends a web page in its place")
        except OSError as error:
            reasons.append(_reason(error))
    return reasons[0]


def fetch(files: Iterable[Download], folder: Path, progress: Progress = lambda *_: None) -> None:
    """Download what `folder` lacks. A file that is there already is the user's, and is trusted."""
    for file in missing(files, folder):
        target, reasons = folder / file.path, []
        for url in (file.url, *file.mirrors):
            try:
                _save(file, url, target, progress)
                break
            except OSError as error:
                reasons.append(_reason(error))
        else:
            raise DataError(
                f"Could not download {file.path}: {'; from a mirror, '.join(reasons)}. "
                f"Try again, or get it from {file.url} and put it at {target}"
            )


def _save(file: Download, url: str, target: Path, progress: Progress) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    kind, _, expected = file.checksum.partition(":")
    try:
        with draft.open("xb") as output:
            for total in _transfer(url, output):
                progress(file, output.tell(), total)
        if expected != (hashes.git_id(draft) if kind == "git" else hashes.sha256(draft).hex()):
            raise OSError(
                "what arrived has the wrong checksum (cut short, an error page or a new edition)"
            )
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _transfer(url: str, output: BinaryIO) -> Iterator[int | None]:
    """Write the URL's content, and yield its size, if that is known, after each chunk.

    The transfer may be cut any number of times, as long as it gets further.
    """
    from requests import RequestException

    furthest, stalls = 0, 0
    while True:
        with _get(url, STALL_SECONDS, RETRIES, output.tell()) as response:
            response.raise_for_status()
            if response.status_code != HTTPStatus.PARTIAL_CONTENT:  # it starts from the beginning
                output.seek(0)
                output.truncate()
            rest = response.raw.length_remaining
            total = None if rest is None else output.tell() + rest
            try:
                for chunk in response.iter_content(CHUNK):
                    output.write(chunk)
                    yield total
                return
            except RequestException as error:
                stalls = 0 if output.tell() > furthest else stalls + 1
                furthest = max(furthest, output.tell())
                if stalls > RETRIES:
                    raise OSError("the transfer was cut short") from error
        time.sleep(BACKOFF_SECONDS * 2**stalls)


def _get(url: str, seconds: float, retries: int = 0, start: int = 0) -> Any:
    """Start a streaming GET. urllib3 waits between `retries` as long as a `Retry-After` asks."""
    import requests
    from urllib3 import Retry

    # A range and a length count the bytes as they are sent, so they must not be compressed.
    headers = {"User-Agent": USER_AGENT, "Accept-Encoding": "identity"}
    if start:
        headers["Range"] = f"bytes={start}-"
    policy = Retry(
        retries,
        connect=2,  # without a network, more would only delay the message
        backoff_factor=BACKOFF_SECONDS,
        status_forcelist=(*BUSY, 500, 502, 504),
        raise_on_status=False,
    )
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retries and policy))
        return session.get(url, headers=headers, stream=True, timeout=seconds)


def _reason(error: OSError) -> str:
    """A short reason, since the libraries' own messages are paragraphs of nested exceptions."""
    from requests import exceptions

    if isinstance(error, exceptions.HTTPError) and error.response is not None:
        return f"the server answers {error.response.status_code} {error.response.reason}"
    reasons = {
        exceptions.Timeout: "the server does not answer in time",
        exceptions.SSLError: "no secure connection to the server (is its certificate trusted?)",
        exceptions.ProxyError: "no connection through the proxy",
        exceptions.ConnectionError: "no connection to the server",
    }
    return next((text for kind, text in reasons.items() if isinstance(error, kind)), str(error))
