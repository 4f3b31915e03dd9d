"""Fetch the publishers' files into the data folder, whole and verified or not at all."""

from __future__ import annotations

import hashlib
import logging
import time
from collections.abc import Callable, Iterable
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from platformdirs import user_cache_path

from trainables.data.records import DataError, Download

if TYPE_CHECKING:
    import requests

# WikiText's host is reported to turn away Python's default user agent.
USER_AGENT = "dialog-sweeper (dataset download)"
CHECK_SECONDS = 5.0
STALL_SECONDS = 60.0
RETRIES, BACKOFF_SECONDS = 6, 1.0  # the wait doubles each time
BUSY = (429, 503)
_CHUNK = 1 << 16

Progress = Callable[[Download, int, int | None], None]  # bytes so far, and the total if known


class _Cut(OSError):
    pass


def default_folder() -> Path:
    return user_cache_path("dialog-sweeper")


def missing(files: Iterable[Download], folder: Path) -> list[Download]:
    """The files that are not in `folder`, each once: datasets may share one."""
    return [file for file in dict.fromkeys(files) if not (folder / file.path).is_file()]


def unreachable(download: Download) -> str | None:
    """Why the file cannot be had now, or None if it can. Reads the reply's headers only."""
    reasons = []
    for url in (download.url, *download.mirrors):
        if (reason := _refusal(url)) is None:
            return None
        reasons.append(reason)
    return reasons[0]


def _refusal(url: str) -> str | None:
    """Why the URL cannot be fetched, or None. A server that asks us to wait has not refused."""
    import requests

    try:
        with _request(url, CHECK_SECONDS) as response:
            if response.headers.get("Content-Type", "").startswith("text/html"):
                return "the server sends a web page in its place"
    except requests.RequestException as error:
        if error.response is None or error.response.status_code not in BUSY:
            return _reason(error)
    return None


def fetch(files: Iterable[Download], folder: Path, progress: Progress | None = None) -> None:
    """Download what `folder` lacks. A file that is there already is the user's, and is trusted."""
    for file in missing(files, folder):
        target, errors = folder / file.path, []
        for url in (file.url, *file.mirrors):
            try:
                _retrieve(file, url, target, progress)
                break
            except (OSError, ValueError) as error:
                errors.append(error)
        else:
            mirrors = "".join(f"; from a mirror, {_reason(error)}" for error in errors[1:])
            raise DataError(
                f"Could not download {file.path}: {_reason(errors[0])}{mirrors}. "
                f"Try again, or get it from {file.url} and put it at {target}"
            ) from errors[0]


def _retrieve(file: Download, url: str, target: Path, progress: Progress | None) -> None:
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    pooch.retrieve(
        url,
        # pooch knows no git blob ids, so `_transfer` checks those.
        known_hash=None if file.checksum.startswith("git:") else file.checksum,
        fname=target.name,
        path=target.parent,
        downloader=partial(_transfer, file, progress),
    )


def digest(paths: Iterable[Path]) -> str:
    """A SHA-256 of the files' contents, in order. Their names and places play no part."""
    combined = hashlib.sha256()
    for path in paths:
        try:
            with path.open("rb") as file:
                # A hash of hashes, so that moving a line from one file to the next shows.
                combined.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    return combined.hexdigest()


def published_digest(file: Download) -> str:
    """What `digest` gives for the publisher's own copy."""
    return hashlib.sha256(bytes.fromhex(file.checksum.removeprefix("sha256:"))).hexdigest()


def _request(url: str, seconds: float, retries: int = 0, start: int = 0) -> requests.Response:
    """Start a streaming GET. urllib3 waits between `retries` as long as a `Retry-After` asks."""
    import requests
    from urllib3 import Retry

    # A range counts the bytes as they are sent, so a resumed download must not be compressed.
    rest = {"Range": f"bytes={start}-", "Accept-Encoding": "identity"} if start else {}
    with requests.Session() as session:
        if retries:
            policy = Retry(
                retries,
                connect=2,  # without a network, more would only delay the message
                backoff_factor=BACKOFF_SECONDS,
                status_forcelist=(*BUSY, 500, 502, 504),
                raise_on_status=False,
            )
            for scheme in ("http://", "https://"):
                session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=policy))
        headers = {"User-Agent": USER_AGENT, **rest}
        response = session.get(url, headers=headers, stream=True, timeout=seconds)
    if not response.ok:
        response.close()
        response.raise_for_status()
    return response


def _append(url: str, output: BinaryIO, report: Callable[[int, int | None], None]) -> None:
    """Download the rest of `output`, or all of it again if the server does not support ranges."""
    from requests import RequestException

    with _request(url, STALL_SECONDS, RETRIES, output.tell()) as response:
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            output.seek(0)
            output.truncate()
        length = response.headers.get("Content-Length", "")
        # The length of a compressed reply says nothing about the bytes that we count.
        known = length.isdigit() and "Content-Encoding" not in response.headers
        total = output.tell() + int(length) if known else None
        try:
            for chunk in response.iter_content(_CHUNK):
                output.write(chunk)
                report(output.tell(), total)
        except RequestException as error:
            raise _Cut("the transfer was cut short") from error


def _transfer(
    file: Download, progress: Progress | None, url: str, temporary: str, _pooch: object
) -> None:
    """A downloader for pooch, which moves `temporary` into place unless this raises."""
    path, furthest, stalls = Path(temporary), 0, 0
    path.unlink(missing_ok=True)  # it was made private, and a data folder may be shared
    with path.open("xb") as output:
        while True:
            try:
                _append(url, output, partial(progress or (lambda *_: None), file))
                break
            except _Cut:  # it may be cut any number of times, as long as it gets further
                stalls = 0 if output.tell() > furthest else stalls + 1
                furthest = max(furthest, output.tell())
                if stalls > RETRIES:
                    raise
                time.sleep(BACKOFF_SECONDS * 2**stalls)
    if file.checksum.startswith("git:") and file.checksum != f"git:{_blob_id(path)}":
        raise ValueError("the git blob id does not match")


def _blob_id(path: Path) -> str:
    header = f"blob {path.stat().st_size}\0".encode()
    with path.open("rb") as file:
        blob = hashlib.file_digest(file, lambda: hashlib.sha1(header, usedforsecurity=False))
    return blob.hexdigest()


def _reason(error: Exception) -> str:
    """A short reason, since the libraries' own messages are paragraphs of nested exceptions."""
    from requests import RequestException, exceptions

    match error:
        case exceptions.HTTPError(response=response) if response is not None:
            return f"the server answers {response.status_code} {response.reason}"
        case exceptions.Timeout():
            return "the server does not answer in time"
        case exceptions.SSLError():
            return "no secure connection to the server (is its certificate trusted?)"
        case exceptions.ProxyError():
            return "no connection through the proxy"
        case exceptions.ConnectionError():
            return "no connection to the server"
        case RequestException() | OSError():
            return str(error)
        case _:
            return "what arrived has the wrong checksum (cut short, an error page or a new edition)"
