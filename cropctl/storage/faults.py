"""Retries a remote store's temporary errors, and turns the others into clear ones."""

import errno
import random
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from cropctl.errors import machine_fault
from cropctl.storage.folder import AccessRefused, StorageError
from cropctl.storage.locations import without_credentials, without_secrets

T = TypeVar("T")

WAITS = (0.2, 0.5, 1.0, 2.0, 4.0, 8.0)  # the most seconds before each retry

_jitter = random.SystemRandom()  # the shared generator is the caller's, who may have seeded it

# An error is known by its HTTP status, by S3's code for it, or by its type.
# Types are matched by name, because botocore and aiohttp may not be installed.
_TEMPORARY_STATUSES = (408, 429, 500, 502, 503, 504)
_TEMPORARY_CODES = {"RequestTimeout", "SlowDown", "BadDigest", "XAmzContentSHA256Mismatch", "IncompleteBody"}
_TEMPORARY_TYPES = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteRead",
    "IncompleteReadError",
    "ResponseParserError",
    "TimeoutError",
    "gaierror",
}
_REFUSAL_STATUSES = (401, 403)
_REFUSAL_CODES = {"ExpiredToken", "InvalidToken", "TokenRefreshRequired", "AuthorizationHeaderMalformed"}
_REFUSAL_TYPES = {
    "CredentialRetrievalError",
    "NoCredentialsError",
    "PartialCredentialsError",
    "PermissionError",
    "ProfileNotFound",
    "SSOError",
    "TokenRetrievalError",
}
_MISSING_STATUSES = (404, 410)
_PAST_THE_END_STATUS = 416


class PastTheEnd(OSError):
    """A requested range starts after the file's last byte."""


class _Diagnosis(NamedTuple):
    error: Exception  # to raise in place of the library's
    is_temporary: bool = False  # another try may succeed


def attempt(request: Callable[[], T], url: str) -> T:
    """Makes a request about `url`, and retries it after a temporary error.

    A fault of one file, such as its absence, raises a plain `OSError`. A limit of this machine raises
    `MachineError`, and any other fault `StorageError`.
    """
    retries = 0
    while True:
        try:
            return request()
        except Exception as error:
            diagnosis = _diagnose(error, url)
        # Outside the handler, so that no traceback shows the library's message, which may hold secrets.
        if not diagnosis.is_temporary or retries == len(WAITS):
            raise diagnosis.error
        # Workers that failed together should not retry together.
        time.sleep(WAITS[retries] * _jitter.uniform(0.5, 1))
        retries += 1


def _diagnose(error: Exception, url: str) -> _Diagnosis:
    chain = _with_causes(error)
    for cause in chain:
        fault = machine_fault(cause)
        if fault:
            return _Diagnosis(fault)

    types = _type_names(chain)
    status, code = _status_and_code(chain)
    where = without_credentials(url)
    message = str(chain[-1] if status else error) or type(error).__name__
    message = without_secrets(message, url).rstrip(".")

    if "NoCredentialsError" in types:
        remedy = (
            "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            "or for a public bucket FSSPEC_S3_ANON=true"
        )
        return _Diagnosis(AccessRefused(f"{where}: no credentials were found", remedy))
    if status == _PAST_THE_END_STATUS:
        return _Diagnosis(PastTheEnd())
    if code == "InvalidObjectState":
        return _Diagnosis(OSError(errno.EIO, "it is archived; restore it first", where))
    if code == "NoSuchBucket":
        remedy = "create it, or check the endpoint"
        return _Diagnosis(StorageError(f"{where}: there is no such bucket", remedy))
    if status in _REFUSAL_STATUSES or code in _REFUSAL_CODES or types & _REFUSAL_TYPES:
        remedy = "check the credentials and what they may do"
        return _Diagnosis(AccessRefused(f"{where}: access is refused ({message})", remedy))
    if status in _TEMPORARY_STATUSES or code in _TEMPORARY_CODES or types & _TEMPORARY_TYPES:
        remedy = "check the endpoint and the network, and run again"
        last_error = StorageError(f"{where} failed {len(WAITS) + 1} times ({message})", remedy)
        return _Diagnosis(last_error, is_temporary=True)
    if _is_missing_file(error, status, types):
        return _Diagnosis(FileNotFoundError(errno.ENOENT, "No such file", where))
    remedy = "check the URL and the store's settings"
    return _Diagnosis(StorageError(f"{where} cannot be used ({message})", remedy))


def _is_missing_file(error: Exception, status: int, types: set[str]) -> bool:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        return False
    # fsspec's HTTP client reports any failure as a missing file, with the real one as its cause.
    if status:
        return status in _MISSING_STATUSES
    return "ClientError" not in types


def _with_causes(error: BaseException) -> list[BaseException]:
    """Returns the error, the error that caused it, and so on."""
    chain = [error]
    while chain[-1].__cause__:
        chain.append(chain[-1].__cause__)
    return chain


def _type_names(chain: list[BaseException]) -> set[str]:
    """Returns the names of the errors' classes, and of their bases."""
    names = set()
    for error in chain:
        for kind in type(error).__mro__:
            names.add(kind.__name__)
    return names


def _status_and_code(chain: list[BaseException]) -> tuple[int, str]:
    """Returns the HTTP status and S3's error code, from the first of the errors that has either."""
    for error in chain:
        response = getattr(error, "response", None)
        if isinstance(response, dict):  # botocore
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            code = response.get("Error", {}).get("Code", "")
            if status or code:
                return status, code
        else:  # aiohttp
            status = getattr(error, "status", None) or getattr(error, "code", None)
            if status and isinstance(status, int):
                return status, ""
    return 0, ""
