"""Fetch a table and hold it to its checksum."""

__lazy_modules__ = ["sklearn.datasets"]

import hashlib
import http.client
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth
from sklearn.datasets import make_regression

from gdlib.console import log, progress
from gdlib.errors import GdlibError
from gdlib.files import replacing
from gdlib.params import DownloadParams

# Sebastian Raschka's table for STAT 479.
DEFAULT_URL = (
    "https://raw.githubusercontent.com/rasbt/stat479-deep-learning-ss19/master/"
    "L05_grad-descent/code/datasets/linreg-data.csv"
)
TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 1 << 20
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_RETRY = urllib3.Retry(
    total=3,
    connect=False,
    read=False,
    other=0,
    status_forcelist=(429, 500, 502, 503, 504),
    backoff_factor=1,
    retry_after_max=120,  # seconds
    raise_on_status=False,
)


class _UnreachableError(GdlibError):
    pass


class _Adapter(HTTPAdapter):
    """Applies GDLIB_OFFLINE and the URL's credentials to each request, redirects included."""

    def send(self, request: requests.PreparedRequest, *args: Any, **kwargs: Any) -> Any:
        url = str(request.url)
        is_offline = os.environ.get("GDLIB_OFFLINE", "0") not in ("", "0")
        if is_offline and urlsplit(url).hostname not in _LOOPBACK:
            raise _UnreachableError(f"GDLIB_OFFLINE is set, so {_redact_url(url)} was not fetched.")
        if auth := _parse_credentials(url):
            auth(request)
        return super().send(request, *args, **kwargs)


def download(params: DownloadParams, path: Path) -> None:
    try:
        with _open_response(params.url) as response:
            _save_response(response, params.sha256, path)
    except _UnreachableError as error:
        if params.url != DEFAULT_URL:
            raise
        _save([rebuilt_default_table()], params.sha256, path)
        log.warning("%s Rebuilt the table from its recipe instead; the checksum matches.", error)


def _redact_url(url: str) -> str:
    """Return `url` without its credentials and query."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _parse_credentials(url: str) -> HTTPBasicAuth | None:
    """Return the URL's credentials as UTF-8, which browsers send; requests would use Latin-1."""
    parts = urlsplit(url)
    if parts.username is None:
        return None
    return HTTPBasicAuth(unquote_to_bytes(parts.username), unquote_to_bytes(parts.password or ""))


def _validate_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.hostname and " " not in parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise GdlibError(
            "The url's host or port is not valid. In a password, write / ? # as %2F %3F %23."
        )


@contextmanager
def _open_response(url: str) -> Iterator[urllib3.BaseHTTPResponse]:
    """Yield the streamed response. Errors omit the libraries' messages, which quote the URL."""
    _validate_url(url)
    safe_url = _redact_url(url)
    with requests.Session() as session:
        for prefix in ("http://", "https://"):
            session.mount(prefix, _Adapter(max_retries=_RETRY))
        session.headers["Accept-Encoding"] = "identity"
        try:
            response = session.get(
                url, auth=_parse_credentials(url), stream=True, timeout=TIMEOUT_SECONDS
            )
        except GdlibError:
            raise
        except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
            raise _UnreachableError(
                f"Could not fetch {safe_url}: {_describe_failure(error)}."
            ) from None
        with response:
            if response.status_code >= 300:
                phrase = http.client.responses.get(response.status_code, "")
                status = f"{response.status_code} {phrase}".rstrip()
                raise GdlibError(f"{safe_url} answered {status}.")
            try:
                yield response.raw
            except urllib3.exceptions.DecodeError:
                raise GdlibError(f"{safe_url} does not match its Content-Encoding.") from None
            except urllib3.exceptions.HTTPError as error:
                raise _UnreachableError(
                    f"The download of {safe_url} was cut short: {_describe_failure(error)}."
                ) from None


def _describe_failure(error: BaseException) -> str:
    if isinstance(error, requests.TooManyRedirects):
        return "it redirects too many times"
    if isinstance(error, requests.exceptions.InvalidSchema | requests.exceptions.InvalidURL):
        return "it is, or redirects to, an invalid HTTP URL"
    if isinstance(error, urllib3.exceptions.IncompleteRead):
        return f"received {error.partial:,} of {error.partial + error.expected:,} bytes"
    if isinstance(error, OSError) and not isinstance(error, requests.RequestException):
        return str(error)
    cause = error.__cause__ or error.__context__
    return _describe_failure(cause) if cause else "the response is not valid HTTP"


def _save_response(response: urllib3.BaseHTTPResponse, sha256: str, path: Path) -> None:
    """Save the body, decoded if it has a Content-Encoding and `sha256` is not of the raw bytes.

    Some servers label a stored .gz file as gzip-encoded; its checksum is of the raw bytes.
    """
    chunks = progress(response.stream(_CHUNK_BYTES, decode_content=False), "Downloading", "MiB")
    content_encoding = response.headers.get("Content-Encoding")
    if content_encoding is None:
        _save(chunks, sha256, path)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=path.parent) as body:
        body.writelines(chunks)
        body.seek(0)
        is_encoded = hashlib.file_digest(body, "sha256").hexdigest() != sha256
        body.seek(0)
        headers = {"Content-Encoding": content_encoding}
        replay = urllib3.HTTPResponse(body, headers, preload_content=False)
        _save(replay.stream(_CHUNK_BYTES, decode_content=is_encoded), sha256, path)


def _save(chunks: Iterable[bytes], expected: str, path: Path) -> None:
    digest = hashlib.sha256()
    with replacing(path) as stream:
        for chunk in chunks:
            digest.update(chunk)
            stream.write(chunk)
        if digest.hexdigest() != expected:
            raise GdlibError(
                f"The SHA-256 of the {stream.tell():,} bytes received is {digest.hexdigest()}, "
                f"but sha256 is {expected}."
            )


def rebuilt_default_table() -> bytes:
    X, y = make_regression(n_samples=1000, n_features=2, n_informative=1, noise=20, random_state=0)

    def cell(value: float) -> str:
        return f"{value:.{10 - len(str(int(abs(value))))}f}".rstrip("0").rstrip(".")

    rows = (",".join([str(n), *map(cell, (*X[n], y[n]))]) for n in range(len(y)))
    return "\r\n".join([",x1,x2,y", *rows]).encode()
