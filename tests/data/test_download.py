"""Downloads, from a server of our own on loopback."""

import gzip
import hashlib
import socket
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from trainables.data.builtin import download
from trainables.data.builtin.download import digest, fetch, missing, published_digest, unreachable
from trainables.data.records import DataError, Download

CONTENT = b"one line of data\n" * 10_000
SHA256 = f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"
BLOB = "git:" + hashlib.sha1(b"blob 170000\0" + CONTENT).hexdigest()
REPLIES = {
    "/good": (200, {"Content-Length": len(CONTENT)}, CONTENT),
    "/compressed": (200, {"Content-Encoding": "gzip"}, gzip.compress(CONTENT)),
    "/moved": (302, {"Location": "/good"}, b""),
    "/cut": (200, {"Content-Length": len(CONTENT)}, CONTENT[:1000]),
    "/cut-unannounced": (200, {}, CONTENT[:1000]),
    "/page": (200, {"Content-Type": "text/html; charset=utf-8"}, b"<html>Sign in</html>"),
    "/gone": (404, {}, b""),
    "/down": (503, {}, b""),
}
ASKED = []


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        refused = self.headers["User-Agent"].lower().startswith("python")
        status, headers, body = (403, {}, b"") if refused else REPLIES.get(self.path, (0, 0, 0))
        if self.path == "/moody":
            status, headers, body = self.moody()
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def moody(self):
        """Busy, out of order, and then never more than 70,000 bytes at a time."""
        ASKED.append((time.monotonic(), self.headers["Range"]))
        if len(ASKED) < 3:
            return [(429, {"Retry-After": 1}, b""), (503, {}, b"")][len(ASKED) - 1]
        start = int((self.headers["Range"] or "bytes=0-")[6:-1])
        rest = CONTENT[start:]
        return 206 if start else 200, {"Content-Length": len(rest)}, rest[:70_000]

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "BACKOFF_SECONDS", 0.001)
    ASKED.clear()


@pytest.fixture(scope="module")
def served():
    with ThreadingHTTPServer(("127.0.0.1", 0), Publisher) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        base = f"http://127.0.0.1:{server.server_port}"
        yield lambda route, checksum=SHA256: Download("set/data.txt", base + route, checksum)
        server.shutdown()


@pytest.mark.parametrize("checksum", [SHA256, BLOB], ids=["sha256", "git"])
@pytest.mark.parametrize(
    ("route", "total"), [("/good", len(CONTENT)), ("/moved", len(CONTENT)), ("/compressed", None)]
)
def test_a_good_file_is_kept_and_its_progress_told(served, tmp_path, route, total, checksum):
    file, reports = served(route, checksum), []
    assert missing([file, file], tmp_path) == [file]
    fetch([file], tmp_path, lambda *report: reports.append(report))
    assert (tmp_path / file.path).read_bytes() == CONTENT
    assert missing([file], tmp_path) == []
    assert len(reports) > 1
    assert reports[-1] == (file, len(CONTENT), total)


@pytest.mark.parametrize("checksum", [SHA256, BLOB], ids=["sha256", "git"])
@pytest.mark.parametrize(
    ("route", "reason"),
    [
        ("/cut", "cut short"),
        ("/cut-unannounced", "checksum"),
        ("/page", "checksum"),
        ("/gone", "404"),
        ("/down", "503"),
    ],
)
def test_a_bad_download_is_refused_and_not_kept(served, tmp_path, route, reason, checksum):
    file = served(route, checksum)
    with pytest.raises(DataError, match=reason) as error:
        fetch([file], tmp_path)
    assert file.url in str(error.value)
    assert str(tmp_path / file.path) in str(error.value)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_download_waits_as_it_is_told_and_carries_on_where_it_was_cut(served, tmp_path):
    file, reports = served("/moody"), []
    fetch([file], tmp_path, lambda *report: reports.append(report))
    assert (tmp_path / file.path).read_bytes() == CONTENT
    times, ranges = zip(*ASKED, strict=True)
    assert times[1] - times[0] >= 1
    assert ranges == (None, None, None, "bytes=65536-", "bytes=131072-")
    assert {total for _, _, total in reports} == {len(CONTENT)}


@pytest.mark.parametrize("route", ["/gone", "/page"])
def test_a_mirror_is_used_only_if_it_has_the_same_content(served, tmp_path, route):
    file = replace(served(route), mirrors=(served("/cut-unannounced").url,))
    with pytest.raises(DataError, match="from a mirror, what arrived has the wrong checksum"):
        fetch([file], tmp_path)
    file = replace(file, mirrors=(*file.mirrors, served("/good").url))
    assert unreachable(file) is None
    fetch([file], tmp_path)
    assert (tmp_path / file.path).read_bytes() == CONTENT


def test_an_interrupted_download_leaves_nothing(served, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fetch([served("/good")], tmp_path, interrupt)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_file_that_is_there_is_left_alone(served, tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/data.txt").write_text("mine")
    fetch([served("/good")], tmp_path)
    assert (tmp_path / "set/data.txt").read_text() == "mine"


def test_a_folder_that_cannot_be_made_is_a_data_error(served, tmp_path):
    (tmp_path / "set").write_text("a file in the way")
    with pytest.raises(DataError, match=r"set/data\.txt"):
        fetch([served("/good")], tmp_path)


def test_unreachable_gives_the_reason(served):
    assert unreachable(served("/good")) is None
    assert unreachable(served("/moody")) is None
    assert "404" in unreachable(served("/gone"))
    assert "web page" in unreachable(served("/page"))


def test_a_closed_or_silent_server_is_unreachable(monkeypatch):
    monkeypatch.setattr(download, "CHECK_SECONDS", 0.2)
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        file = Download("x", f"http://127.0.0.1:{listener.getsockname()[1]}/x", SHA256)
        assert unreachable(file) is not None
        listener.listen()
        assert "in time" in unreachable(file)


def test_the_publishers_copy_is_known_by_its_digest(tmp_path):
    (tmp_path / "copy").write_bytes(CONTENT)
    assert digest([tmp_path / "copy"]) == published_digest(Download("copy", "", SHA256))


def test_the_digest_follows_content_and_order_but_not_names(tmp_path):
    def of(**contents):
        for name, content in contents.items():
            (tmp_path / name).write_text(content)
        return digest(tmp_path / name for name in contents)

    assert of(a="12", b="3") == of(c="12", d="3")
    assert len({of(a="12", b="3"), of(a="3", b="12"), of(a="1", b="23"), of(a="12", b="4")}) == 4
    with pytest.raises(DataError, match="absent"):
        digest([tmp_path / "absent"])
