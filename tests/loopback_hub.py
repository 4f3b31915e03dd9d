"""A Hub on loopback that serves models and datasets from folders, as ORG/NAME/COMMIT/FILE.

Like the real one, it sends weights and Parquet files through Xet. So huggingface_hub and hf_xet
run unchanged, and lay out their cache as they do by default.
"""

import functools
import hashlib
import json
import os
import re
import shutil
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import hf_xet

REPOSITORY = re.compile(
    r"(?:/api/models|/api/datasets|/datasets)?/([^/]+/[^/]+)(?:/([^/]+)/([^/]+)(?:/(.*))?)?"
)
XET = re.compile(r"/(v\d)/(reconstructions|xorbs)/([0-9a-f]{64})(?:/(\d+))?")
LARGE = (".safetensors", ".bin", ".parquet")
CHUNK, XORB = 1 << 16, 1 << 24  # Xet cuts a file into chunks, and sends runs of them as xorbs


def publish(source, repository, commit):
    """Make a copy of the folder `source` the repository's `main`."""
    shutil.copytree(source, repository / commit)
    (repository / "refs.json").write_text(json.dumps({"main": commit}))
    return repository / commit


@functools.cache
def entry_of(path, top):
    """A file's line in a listing. A repository with commits of 64 digits hashes with SHA-256."""
    entry = {"type": "directory", "path": str(path.relative_to(top)), "size": 0, "oid": "0" * 40}
    if path.is_dir():
        return entry
    content = path.read_bytes()
    git = hashlib.new("sha256" if len(top.name) == 64 else "sha1", b"blob %d\0" % len(content))
    git.update(content)
    entry |= {"type": "file", "size": len(content), "oid": git.hexdigest()}
    if path.suffix in LARGE:
        lfs = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 134}
        entry |= {"lfs": lfs, "xetHash": hf_xet.hash_files([str(path)])[0].hash}
    return entry


def xorb_of(path, start):
    """The uncompressed chunks of the xorb that starts at this byte of the file."""
    with path.open("rb") as file:
        file.seek(start)
        content = file.read(XORB)
    chunks = [content[at : at + CHUNK] for at in range(0, len(content), CHUNK)]
    return [(b"\0" + len(chunk).to_bytes(3, "little")) * 2 + chunk for chunk in chunks]


class Hub(BaseHTTPRequestHandler):
    """A repository's file `refs.json` gives the commit of each branch or tag."""

    def do_GET(self):
        address = urlsplit(self.path)
        self.server.requests.append(address.path)
        if route := XET.fullmatch(address.path):
            return self.through_xet(*route.groups())
        route = REPOSITORY.fullmatch(address.path)
        if not route or not (repository := self.server.root / route[1]).is_dir():
            return self.absent("RepoNotFound")
        verb, revision, path = route[2], unquote(route[3] or "main"), unquote(route[4] or "")
        commit = json.loads((repository / "refs.json").read_text()).get(revision, revision)
        if not (top := repository / commit).is_dir():
            return self.absent("RevisionNotFound")
        if verb in (None, "revision"):
            return self.answer({"id": route[1], "sha": commit})
        if verb == "xet-read-token":
            return self.token()
        if verb == "paths-info":
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            return self.listing(top, [top / p for p in form["paths"] if (top / p).exists()])
        if not (top / path).exists():
            return self.absent("EntryNotFound", commit)
        if verb == "tree":
            pattern = "**/*" if "recursive=true" in address.query.lower() else "*"
            return self.listing(top, (top / path).glob(pattern))
        entry = self.entry(top / path, top)
        headers = {"X-Repo-Commit": commit, "ETag": f'"{entry.get("lfs", entry)["oid"]}"'}
        if "xetHash" in entry:
            refresh = f"{self.server.url}/api/models/{route[1]}/xet-read-token/{commit}"
            headers |= {"X-Xet-Hash": entry["xetHash"], "X-Xet-Refresh-Route": refresh}
        return self.answer((top / path).read_bytes(), headers=headers)

    do_HEAD = do_POST = do_GET

    def entry(self, path, top):
        entry = entry_of(path, top)
        self.server.large[entry.get("xetHash")] = path
        return entry

    def listing(self, top, paths):
        self.answer([self.entry(path, top) for path in sorted(paths)])

    def token(self):
        ends = int(time.time()) + 3600
        headers = {"X-Xet-Cas-Url": self.server.url, "X-Xet-Access-Token": "none"}
        self.answer({}, headers=headers | {"X-Xet-Token-Expiration": ends})

    def through_xet(self, version, verb, name, start):
        if version != "v1":
            return self.absent("")
        path = self.server.large[name]
        if verb == "xorbs":
            return self.answer(b"".join(xorb_of(path, int(start))), 206)
        size = path.stat().st_size
        first, _, last = self.headers.get("Range", "0-").removeprefix("bytes=").partition("-")
        first, end = int(first), min(size, int(last or size) + 1)
        if first >= size:
            return self.answer({}, 416)
        terms, places = [], {}
        for at in range(first - first % XORB, end, XORB):
            chunks = xorb_of(path, at)
            xorb = hashlib.sha256(f"{name}{at}".encode()).hexdigest()
            span = {"range": {"start": 0, "end": len(chunks)}}
            terms.append({"hash": xorb, "unpacked_length": min(XORB, size - at), **span})
            sent = {"start": 0, "end": sum(map(len, chunks)) - 1}
            url = f"{self.server.url}/v1/xorbs/{name}/{at}"
            places[xorb] = [{"url": url, "url_range": sent, **span}]
        return self.answer(
            {"offset_into_first_range": first % XORB, "terms": terms, "fetch_info": places}
        )

    def absent(self, code, commit=""):
        self.answer({}, 404, {"X-Error-Code": code, "X-Repo-Commit": commit})

    def answer(self, content, status=200, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def serving(root):
    """The server. Its `environment` is a user's, with this Hub and a cache beside `root`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.requests, server.large = root, [], {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        server.environment |= {"HF_ENDPOINT": server.url, "HF_HOME": str(root.parent / "cache")}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
