"""A URL's label: what may be shown and stored of it. Passwords and signatures are left out."""

import re

_URL = re.compile(
    r"""(?<![A-Za-z0-9+.-]) (?P<scheme> [A-Za-z][A-Za-z0-9+.-]* ) ://
        (?P<user> [^/?\s"\\]*@ )?
        (?P<place> (?: (?! :: | [a-z0-9]{2,12}:// ) [^?\s"] )* )
        (?P<query> \? [^\s"\\]*? (?= [,:;.)']* (?: [\s"\\] | \Z ) ) )?""",
    re.VERBOSE,
)


def without_secrets(text: str) -> str:
    """The text, or a URL alone, with each URL cut down to its label.

    It takes whole messages, since those of other libraries quote the URL too.
    """
    return _URL.sub(_label, text) if "://" in text else text


def _label(url: re.Match[str]) -> str:
    """Outside the web, "?" is part of a glob, and a name before "@" may be that of a container."""
    user, query = url["user"] or "", url["query"] or ""
    if url["scheme"].lower() in ("http", "https"):
        user, query = "", ""
    if ":" in user:
        user = ""
    if "=" in query:
        query = ""
    return f"{url['scheme']}://{user}{url['place']}{query}"
