"""Remote file systems: opening one, its cached listings, and which faults are worth another try."""

import logging
import os
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from compressor.errors import CompressorError, first_line

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

log = logging.getLogger(__name__)
T = TypeVar("T")
ATTEMPTS, RETRY_SECONDS = 8, 0.5
_STAMPS = ("ETag", "etag", "sha256", "blob_id", "mtime", "LastModified", "updated")
_opened: WeakValueDictionary[int, "AbstractFileSystem"] = WeakValueDictionary()  # by id()
_hubs: dict[int, "AbstractFileSystem"] = {}  # by process id
_lock = threading.Lock()


def of(url: str) -> tuple["AbstractFileSystem", str]:
    """The URL's file system, and its path there.

    Threads share the Hub's: fsspec would give each its own, with a deep copy of every listing.
    """
    import fsspec

    is_hub = url.startswith("hf://") and "::" not in url
    if is_hub and (hub := _hubs.get(os.getpid())) is not None:
        return hub, hub._strip_protocol(url)
    try:
        system, path = fsspec.core.url_to_fs(url)
    except (ImportError, ValueError) as problem:
        raise CompressorError(f"cannot read {url}: {first_line(problem)}") from None
    if is_hub:
        system = _hubs.setdefault(os.getpid(), system)
    with _lock:
        _opened[id(system)] = system
    return system, path


def forget_listings() -> None:
    """Call this before asking whether files have changed: stores answer from their last listing."""
    if _opened:
        with _lock:
            systems = list(_opened.values())
        for system in systems:
            system.invalidate_cache()


def stamp_in(info: dict[str, Any]) -> str:
    """What changes with a remote file, alike whether a listing or a request for it gave `info`.

    S3 dates differ between those in their time zone's class, and some in their milliseconds. Stamps
    are stored, so they keep the spelling that botocore has for a HEAD request.
    """
    if isinstance(date := info.get("LastModified"), datetime):
        info = info | {"LastModified": date.astimezone(UTC).replace(microsecond=0)}
    stamp = str([info[key] for key in _STAMPS if key in info] or info.get("Last-Modified", []))
    return stamp.replace(repr(UTC), "tzutc()") if date else stamp


def retried(request: Callable[[], T]) -> T:
    """Make a request of a remote file system, again and ever later while its fault may pass."""
    import tenacity

    def say(state: tenacity.RetryCallState) -> None:
        log.info("A request went wrong; trying again in %.1f s", state.upcoming_sleep)

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        wait=tenacity.wait_random_exponential(RETRY_SECONDS, max=60 * RETRY_SECONDS),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        before_sleep=say,
        reraise=True,
    )(request)


def _may_pass(problem: BaseException) -> bool:
    """fsspec reports any web server's fault as a missing file, with the true one as its cause.
    gcsfs reports a 403 as a plain OSError, and most other statuses as a `code`."""
    cause = problem.__cause__ or problem
    response = getattr(cause, "response", None)
    for owner, name in ((cause, "status"), (response, "status_code"), (problem, "code")):
        if isinstance(status := getattr(owner, name, None), int) and status >= 400:
            return status >= 500 or status in (408, 429)
    if str(cause).startswith("Forbidden"):
        return False
    lasting = (
        FileNotFoundError,
        PermissionError,
        IsADirectoryError,
        NotADirectoryError,
        ValueError,
        TypeError,
        NotImplementedError,
    )
    is_missing = isinstance(problem, lasting[:2]) and not isinstance(cause, OSError)
    return isinstance(cause, Exception) and not (isinstance(cause, lasting) or is_missing)
