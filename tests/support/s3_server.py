"""moto's S3 server on 127.0.0.1. tests/conftest.py gives every test the fixture `s3`."""

import logging
import os
import threading
import uuid
from functools import cache
from urllib.parse import parse_qs

import pytest

ACCESS_KEY, SECRET_KEY = "dummy-access-key", "dummy/secret/key"


class Server:
    """Notes each request, and answers with an error where `fault(method, path)` gives (status, code).

    With `allowed` set to some prefixes, it acts as a policy that grants only those, and notes in `outside`
    each request beyond them.
    """

    def __init__(self):
        import boto3
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto = create_backend_app("s3")
        self.requests, self.fault, self.allowed, self.outside = [], None, None, []
        server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.endpoint = f"http://127.0.0.1:{server.server_port}"
        self.client = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1").client(
            "s3", endpoint_url=self.endpoint
        )

    def _answer(self, environ, start_response):
        request = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        self.requests.append(request)
        if not (fault := self._refusal(*request, environ) or (self.fault and self.fault(*request))):
            return self._moto(environ, start_response)
        status, code = fault
        start_response(f"{status} {code}", [("Content-Type", "application/xml")])
        message = f"{code} for {ACCESS_KEY} and {SECRET_KEY}"
        body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
        return [] if request[0] == "HEAD" else [body.encode()]

    def _refusal(self, method, path, environ):
        if not self.allowed:
            return None
        bucket, _, key = path[1:].partition("/")
        if method == "POST" and not key:  # a deletion, whose keys are in the body
            return None
        asked = key or parse_qs(environ["QUERY_STRING"]).get("prefix", [""])[0]
        if not asked.startswith(self.allowed):
            self.outside.append((method, asked))
            return 403, "AccessDenied"
        # S3 tells that a key is missing only to those who may list the whole bucket.
        is_missing = key and method in ("GET", "HEAD") and key not in self._backend().get_bucket(bucket).keys
        return (403, "AccessDenied") if is_missing else None

    def bucket(self, files=None):
        """The URL of a new bucket that holds the files, by key. They are put in without HTTP, for speed."""
        name = f"bucket-{uuid.uuid4().hex}"
        self.client.create_bucket(Bucket=name)
        for key, data in (files or {}).items():
            self._backend().put_object(name, key, data)
        return f"s3://{name}"

    def files(self, url):
        """What is under the URL, by name."""
        bucket, _, folder = url.removeprefix("s3://").partition("/")
        top = f"{folder}/" if folder else ""
        keys = self._backend().get_bucket(bucket).keys
        return {key.removeprefix(top): keys[key].value for key in list(keys) if key.startswith(top)}

    def _backend(self):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.s3.models import s3_backends

        return s3_backends[DEFAULT_ACCOUNT_ID]["aws"]


_shared_server = cache(Server)


@pytest.fixture
def s3(monkeypatch):
    """The server, with this process and its children set to reach it and no other."""
    pytest.importorskip("moto", reason="the tests of buckets need the `dev` extra")
    import fsspec.config

    for name in list(os.environ):
        if name.startswith(("AWS_", "FSSPEC_")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(fsspec.config, "conf", {})
    settings = {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "FSSPEC_CONFIG_DIR": os.devnull,
        "no_proxy": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    server = _shared_server()
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
    server.requests, server.fault, server.allowed, server.outside = [], None, None, []
    return server
