"""Retries a remote store's temporary errors, and turns the others into clear ones."""

import errno
import random
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from cropctl.errors import machine_fault
from cropctl.storage.folder import AccessRefused, StorageError
from cropctl.storage.redaction import without_credentials, without_secrets

T = TypeVar("T")

WAITS = (0.2, 0.5, 1.0, 2.0, 4.0, 8.0)  # the most seconds before each retry

_jitter = random.SystemRandom()  # the shared generator is the caller's, who may have seeded it

_TEMPORARY_CODES = {"RequestTimeout", "SlowDown", "BadDigest", "XAmzContentSHA256Mismatch", "IncompleteBody"}
_REFUSAL_CODES = {"ExpiredToken", "InvalidToken", "TokenRefreshRequired", "AuthorizationHeaderMalformed"}
# Exceptions are matched by name, because botocore and aiohttp may not be installed.
_TEMPORARY_TYPES = {
    *("ConnectionError", "TimeoutError", "gaierror", "HTTPClientError", "ResponseParserError"),
    *("IncompleteRead", "IncompleteReadError", "ClientConnectionError", "ClientPayloadError"),
}
_REFUSAL_TYPES = {
    *("PermissionError", "NoCredentialsError", "PartialCredentialsError", "CredentialRetrievalError"),
    *("ProfileNotFound", "SSOError", "TokenRetrievalError"),
}


class PastTheEnd(OSError):
    """A requested range starts after the file's last byte."""


def attempt(request: Callable[[], T], url: str) -> T:
    """Makes a request about `url`, and retries it after a temporary error.

    A fault of one file, such as its absence, raises a plain `OSError`. A limit of this machine raises
    `MachineError`, and any other fault `StorageError`.
    """
    waits = iter(WAITS)
    while True:
        try:
            return request()
        except Exception as error:
            fault, temporary = _translate(error, url)
        # Outside the handler, so that no traceback shows the library's message, which may hold secrets.
        if not temporary or (wait := next(waits, None)) is None:
            raise fault
        time.sleep(wait * _jitter.uniform(0.5, 1))  # workers that failed together should not retry together


def _translate(error: Exception, url: str) -> tuple[Exception, bool]:
    """Returns the error to raise in place of a library's, and whether another try may succeed."""
    chain = list(_causes(error))
    types = {kind.__name__ for cause in chain for kind in type(cause).__mro__}
    status, code = next(filter(any, map(_status_and_code, chain)), (0, ""))
    where = without_credentials(url)
    said = without_secrets(str(chain[-1] if status else error) or type(error).__name__, url).rstrip(".")
    if fault := next(filter(None, map(machine_fault, chain)), None):
        return fault, False
    if "NoCredentialsError" in types:
        return AccessRefused(
            f"{where}: no credentials were found",
            "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or for a public bucket FSSPEC_S3_ANON=true",
        ), False
    if status == 416:
        return PastTheEnd(), False
    if code == "InvalidObjectState":
        return OSError(errno.EIO, "it is archived; restore it first", where), False
    if code == "NoSuchBucket":
        return StorageError(f"{where}: there is no such bucket", "create it, or check the endpoint"), False
    if status in (401, 403) or code in _REFUSAL_CODES or types & _REFUSAL_TYPES:
        return AccessRefused(
            f"{where}: access is refused ({said})", "check the credentials and what they may do"
        ), False
    if status in (408, 429, 500, 502, 503, 504) or code in _TEMPORARY_CODES or types & _TEMPORARY_TYPES:
        tries = len(WAITS) + 1
        return StorageError(
            f"{where} failed {tries} times ({said})", "check the endpoint and the network, and run again"
        ), True
    # fsspec's HTTP client reports any failure as a missing file, with the real one as its cause.
    is_other_failure = status not in (404, 410) and (status or "ClientError" in types)
    if isinstance(error, FileNotFoundError | NotADirectoryError) and not is_other_failure:
        return FileNotFoundError(errno.ENOENT, "No such file", where), False
    return StorageError(f"{where} cannot be used ({said})", "check the URL and the store's settings"), False


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _status_and_code(error: BaseException) -> tuple[int, str]:
    """Returns the HTTP status and S3's error code that an error of botocore or aiohttp holds, if any."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        return status, response.get("Error", {}).get("Code", "")
    status = getattr(error, "status", None) or getattr(error, "code", None)
    return status if isinstance(status, int) else 0, ""
