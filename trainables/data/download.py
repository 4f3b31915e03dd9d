"""Fetch the publishers' files into the data folder, whole and verified or not at all."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_cache_path

from trainables.data.records import DataError, Download

if TYPE_CHECKING:
    import requests

# WikiText's host is reported to turn away Python's default.
USER_AGENT = "dialog-sweeper (dataset download)"
CHECK_SECONDS = 5.0
STALL_SECONDS = 60.0
_CHUNK = 1 << 16

Progress = Callable[[Download, int, int | None], None]  # bytes so far, and the total if known


def default_folder() -> Path:
    return user_cache_path("dialog-sweeper")


def missing(files: Iterable[Download], folder: Path) -> list[Download]:
    """The files that are not in `folder`, each once: datasets may share one."""
    return [file for file in dict.fromkeys(files) if not (folder / file.path).is_file()]


def unreachable(download: Download) -> str | None:
    """Why the file cannot be had now, or None if it can. Reads the reply's headers only."""
    import requests

    try:
        with _request(download.url, CHECK_SECONDS) as response:
            if response.headers.get("Content-Type", "").startswith("text/html"):
                return "the server sends a web page in its place"
    except requests.RequestException as error:
        return _reason(error)
    return None


def fetch(files: Iterable[Download], folder: Path, progress: Progress | None = None) -> None:
    """Download what `folder` lacks. A file that is there already is the user's, and is trusted."""
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    for file in missing(files, folder):
        target = folder / file.path
        try:
            pooch.retrieve(
                file.url,
                # pooch knows no git blob ids, so `_transfer` checks those.
                known_hash=None if file.checksum.startswith("git:") else file.checksum,
                fname=target.name,
                path=target.parent,
                downloader=partial(_transfer, file, progress),
            )
        except (OSError, ValueError) as error:
            raise DataError(
                f"Could not download {file.path}: {_reason(error)}. "
                f"Try again, or get it from {file.url} and put it at {target}"
            ) from error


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


def _request(url: str, seconds: float) -> requests.Response:
    import requests

    response = requests.get(url, headers={"User-Agent": USER_AGENT}, stream=True, timeout=seconds)
    if not response.ok:
        response.close()
        response.raise_for_status()
    return response


def _transfer(
    file: Download, progress: Progress | None, url: str, temporary: str, _pooch: object
) -> None:
    """A downloader for pooch, which moves `temporary` into place unless this raises."""
    path = Path(temporary)
    path.unlink(missing_ok=True)  # it was made private, and a data folder may be shared
    with _request(url, STALL_SECONDS) as response, path.open("xb") as output:
        length = response.headers.get("Content-Length", "")
        # The length of a compressed reply says nothing about the bytes that we count.
        known = length.isdigit() and "Content-Encoding" not in response.headers
        for chunk in response.iter_content(_CHUNK):
            output.write(chunk)
            if progress:
                progress(file, output.tell(), int(length) if known else None)
    if file.checksum.startswith("git:") and file.checksum != f"git:{_blob_id(path)}":
        raise ValueError("the git blob id does not match")


def _blob_id(path: Path) -> str:
    header = f"blob {path.stat().st_size}\0".encode()
    with path.open("rb") as file:
        blob = hashlib.file_digest(file, lambda: hashlib.sha1(header, usedforsecurity=False))
    return blob.hexdigest()


def _reason(error: Exception) -> str:
    """The libraries' own messages are paragraphs of nested exceptions."""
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
        case exceptions.ChunkedEncodingError():
            return "the transfer was cut short"
        case RequestException() | OSError():
            return str(error)
        case _:
            return "what arrived has the wrong checksum (cut short, an error page or a new edition)"
