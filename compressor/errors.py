"""The errors users see."""

from compressor.urls import without_secrets


class CompressorError(ValueError):
    """Bad input, settings or stored data. Its `message` is one line, and names the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))


class BadRecord(CompressorError):
    """One record cannot be processed. Whoever knows its file and line adds them."""


class NoText(BadRecord):
    """A record has no text field."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise CompressorError(message)


def first_line(problem: BaseException) -> str:
    """Another library's exception, cut to fit in one of our messages."""
    return without_secrets(next(iter(str(problem).strip().splitlines()), type(problem).__name__))
