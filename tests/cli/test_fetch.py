"""``gpuens fetch``, against a local server."""

import io
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from click.testing import CliRunner

from gpuens.cli import main

np.savez(_buffer := io.BytesIO(), x=np.eye(3), y=[0, 0, 1])
DATA = _buffer.getvalue()


@pytest.fixture
def server(tmp_path, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.strip("/").split(".")[0]
            served.asked.append(name)
            body = json.dumps(dict.fromkeys(served.files)).encode() if name == "dic" else served.files[name]
            if body is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:100] if name == "cut" else body)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.asked, served.files = [], {"cardio": DATA, "wine": DATA}
        threading.Thread(target=served.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("GPUENS_YANO_URL", f"http://127.0.0.1:{served.server_port}")
        monkeypatch.setenv("GPUENS_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield served
        served.shutdown()


def fetch(*words):
    return CliRunner().invoke(main, ["fetch", *map(str, words)], catch_exceptions=False)


def test_each_set_is_fetched_once(server, tmp_path):
    path = tmp_path / "yano" / "cardio.npz"
    assert fetch("Cardio").stdout == fetch("cardio").stdout == f"{path}\n"
    assert path.read_bytes() == DATA
    assert len(fetch("all").stdout.splitlines()) == 2
    assert server.asked == ["dic", "cardio", "dic", "wine"]
    assert fetch("--list").stdout == "cardio\nwine\n"


def test_an_unknown_name_stops_before_any_download(server):
    result = fetch("wine", "cardoi")
    assert (result.exit_code, server.asked) == (2, ["dic"])
    assert "Did you mean cardio?" in result.stderr


def test_failed_downloads_leave_nothing(server, tmp_path):
    server.files |= {"cut": DATA, "gone": None, "page": b"<html>Log in</html>", "../outside": DATA}
    result = fetch("all", "-o", tmp_path / "data")
    assert result.exit_code == 3
    assert all(words in result.stderr for words in ("cut.npz broke off", "404", "page.npz arrived damaged"))
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["cardio.npz", "data", "wine.npz"]


def test_offline(server):
    fetch("wine")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        result = fetch("cardio", "--address", address)
        assert result.exit_code == 1
        assert "Are you offline?" in result.stderr
        assert fetch("wine", "--address", address).exit_code == 0
