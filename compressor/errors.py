"""The errors users see."""


class CompressorError(ValueError):
    """Bad input, settings or stored data. The message is one line and names the cause."""


class BadRecord(CompressorError):
    """One record cannot be processed. Whoever knows its file and line adds them."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise CompressorError(message)


def first_line(problem: BaseException) -> str:
    """Another library's exception, cut to fit in one of our messages."""
    return next(iter(str(problem).strip().splitlines()), type(problem).__name__)
