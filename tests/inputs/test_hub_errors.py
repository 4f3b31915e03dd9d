"""What the Hub's refusals mean, from a server of our own that answers as the Hub does."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants, hf_api

from sweeper.inputs.model_files import locate
from sweeper.inputs.pins import Pins
from trainables.models.checkpoint.files import CheckpointError


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        code = self.path.split("/")[4]
        self.send_response(404 if code == "RevisionNotFound" else 401)
        self.send_header("X-Error-Code", code)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("GatedRepo", "Accept its licence .* log in"),
        ("RepoNotFound", "does not exist. Check the spelling"),
        ("RevisionNotFound", "no such `revision`"),
    ],
)
def test_a_refusal_says_what_to_do(code, advice, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        base = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(hf_api.api, "endpoint", base)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with pytest.raises(CheckpointError, match=advice):
            locate(f"org/{code}", None, Pins(tmp_path))
        server.shutdown()
