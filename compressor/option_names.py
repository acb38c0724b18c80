"""How a message names a setting: as a flag under a command, and else as a Python argument."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

_is_command = False


def option(name: str, value: object = None) -> str:
    """The setting as the user would type it: `--chunk_size 64`, or `chunk_size=64`."""
    if value is None:
        return f"--{name}" if _is_command else name
    return f"--{name} {shlex.quote(str(value))}" if _is_command else f"{name}={value!r}"


@contextmanager
def as_flags() -> Iterator[None]:
    """Name settings as flags, in every thread, while a command runs."""
    global _is_command
    before, _is_command = _is_command, True
    try:
        yield
    finally:
        _is_command = before
