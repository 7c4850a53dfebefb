import base64
import gzip
import hashlib
import http.server
import os
import socket
import struct
import threading
import urllib.parse

import pytest

from gdlib.errors import GdlibError
from gdlib.params import DownloadParams
from gdlib.steps import download as module
from gdlib.steps.download import download, rebuilt_default_table

BODY = b"x,y\n1,2\n" * 1000
COMPRESSED_BODY = gzip.compress(BODY)
AUTHORIZATION = "Basic " + base64.b64encode("ann:p/ä€".encode()).decode()
CREDENTIALS = "ann:p%2Fä€@"


class Handler(http.server.BaseHTTPRequestHandler):
    seen = []

    def do_GET(self):
        self.seen.append((self.path, self.headers["Authorization"]))
        path = urllib.parse.urlsplit(self.path).path
        if path == "/garbage":
            self.wfile.write(self.path.encode() + b"\r\n")
            return
        port = self.server.server_port
        locations = {
            "/moved": "/table",
            "/absolute": f"http://127.0.0.1:{port}/table",
            "/other-host": f"http://localhost:{port}/table",
            "/signed": f"http://ann:p%2F%C3%A4%E2%82%AC@localhost:{port}/table",
            "/astray": "nowhere:?token=secret",
            "/loop": "/loop",
        }
        if path in locations:
            self.send_response(302)
            self.send_header("Location", locations[path])
            self.end_headers()
            return
        if path == "/down" or (path == "/busy" and len(self.seen) < 3):
            self.send_response(503)
            self.send_header("Retry-After", "7")
            self.end_headers()
            return
        if path in ("/gzip", "/bad-gzip"):
            self.send_response(200)
            self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            self.wfile.write(COMPRESSED_BODY if path == "/gzip" else BODY)
            return
        self.send_response(404 if path == "/absent" else 200, self.path)
        if path == "/cut-chunks":
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            self.wfile.write(b"%x\r\n" % len(BODY) + BODY[:100])
            return
        self.send_header("Content-Length", str(len(BODY)))
        self.end_headers()
        self.wfile.write(BODY[:100] if path in ("/cut", "/reset") else BODY)
        if path == "/reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(autouse=True)
def sleeps(monkeypatch):
    """The delays between retries, which are recorded and skipped."""
    delays = []
    monkeypatch.setattr("urllib3.util.retry.time.sleep", delays.append)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("NETRC", os.devnull)
    Handler.seen.clear()
    return delays


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:  # bound, but not listening
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def params(url, content=BODY):
    return DownloadParams(url=url, sha256=hashlib.sha256(content).hexdigest())


def test_a_download(server, here):
    download(params(f"{server}/table.csv"), here / "table.csv")
    assert (here / "table.csv").read_bytes() == BODY


@pytest.mark.parametrize(
    ("path", "sent"),
    [
        ("/my table.csv?name=a b", "/my%20table.csv?name=a%20b"),
        ("/zähler.csv?ort=köln#top", "/z%C3%A4hler.csv?ort=k%C3%B6ln"),
        ("/a%20b%2Fc.csv?key=x%2By+z=&n=1", "/a%20b%2Fc.csv?key=x%2By+z=&n=1"),
    ],
)
def test_an_address_is_sent_as_a_browser_would(server, here, path, sent):
    download(params(server + path), here / "table.csv")
    assert Handler.seen[-1] == (sent, None)
    assert (here / "table.csv").read_bytes() == BODY


@pytest.mark.parametrize(
    ("path", "expected"),
    [("/moved", AUTHORIZATION), ("/absolute", AUTHORIZATION), ("/other-host", None)],
)
def test_credentials_follow_a_redirect_only_on_the_same_host(server, here, path, expected):
    download(params(server.replace("//", f"//{CREDENTIALS}") + path), here / "table.csv")
    assert Handler.seen == [(path, AUTHORIZATION), ("/table", expected)]


def test_credentials_in_a_redirect_location_are_sent(server, here):
    download(params(f"{server}/signed"), here / "table.csv")
    assert Handler.seen == [("/signed", None), ("/table", AUTHORIZATION)]


def test_a_503_is_retried_after_the_requested_delay(server, here, sleeps):
    download(params(f"{server}/busy"), here / "table.csv")
    assert sleeps == [7, 7]
    assert (here / "table.csv").read_bytes() == BODY


@pytest.mark.parametrize("content", [BODY, COMPRESSED_BODY], ids=["decoded", "raw"])
def test_a_gzip_encoded_body_is_saved_in_the_form_that_matches_the_checksum(server, here, content):
    download(params(f"{server}/gzip", content), here / "table.csv")
    assert (here / "table.csv").read_bytes() == content


def test_offline_mode_blocks_a_redirect_to_a_remote_host(server, here, monkeypatch):
    monkeypatch.setattr(module, "_LOOPBACK", ["127.0.0.1"])  # localhost now counts as remote
    with pytest.raises(GdlibError, match="GDLIB_OFFLINE is set, so http://localhost"):
        download(params(f"{server}/other-host"), here / "table.csv")
    assert Handler.seen == [("/other-host", None)]


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("/absent", BODY, "404 Not Found"),
        ("/cut", BODY, "cut short: received 100 of 8,000 bytes"),
        ("/cut-chunks", BODY, "cut short"),
        ("/reset", BODY, "cut short"),
        ("/garbage", BODY, "not valid HTTP"),
        ("/astray", BODY, "redirects to, an invalid HTTP URL"),
        ("/loop", BODY, "redirects too many times"),
        ("/down", BODY, "503 Service Unavailable"),
        ("/bad-gzip", b"other", "does not match its Content-Encoding"),
        ("/gzip", b"other", "SHA-256 of the 8,000 bytes"),
        ("/table", b"other", "SHA-256 of the 8,000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_names_its_cause_and_leaves_no_file(server, here, path, content, message):
    url = server.replace("//", "//ann:secret@") + path + "?token=secret"
    with pytest.raises(GdlibError, match=message) as caught:
        download(params(url, content), here / "table.csv")
    assert "secret" not in str(caught.value)
    assert not list(here.iterdir())


@pytest.mark.parametrize("host", ["ann:secret/x@localhost", "ann:secret@[localhost", "ann:secret@"])
def test_a_malformed_address_is_not_repeated(here, host):
    with pytest.raises(GdlibError, match="host or port is not valid") as caught:
        download(params(f"http://{host}/t.csv"), here / "table.csv")
    assert "secret" not in str(caught.value)


def test_only_the_default_table_is_rebuilt_when_its_host_is_down(
    closed_port, here, monkeypatch, caplog
):
    wanted = params(f"{closed_port}/t.csv?token=secret", rebuilt_default_table())
    with pytest.raises(GdlibError, match="Could not fetch") as caught:
        download(wanted, here / "table.csv")
    assert "secret" not in str(caught.value)
    monkeypatch.setattr(module, "DEFAULT_URL", wanted.url)
    download(wanted, here / "table.csv")
    assert "Rebuilt the table" in caplog.text


def test_offline_nothing_is_fetched_and_the_checksum_still_holds(server, here, monkeypatch):
    monkeypatch.setattr(module, "_LOOPBACK", [])
    monkeypatch.setattr(module, "DEFAULT_URL", f"{server}/default.csv")
    with pytest.raises(GdlibError, match="SHA-256"):
        download(params(f"{server}/default.csv"), here / "table.csv")
    with pytest.raises(GdlibError, match="GDLIB_OFFLINE is set"):
        download(params(f"{server}/t.csv"), here / "table.csv")
    assert not Handler.seen
    assert not list(here.iterdir())
