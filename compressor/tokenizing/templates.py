"""The chat template that is saved with a tokenizer."""

import hashlib
import json
from collections.abc import Sequence

from compressor import bundled, ids

WORD_JOINER = "\u2060"  # shows as nothing
_UNNAMED = "<special_"
# Of the templates of formats 2 and 3, after their first line. A message could forge a turn in them.
_EARLIER = ("7552c94eb0183d4c", "cb53d734821d42e5")


def standard(opening: Sequence[int], names: Sequence[str]) -> str:
    """`names` are those of all special ids. They are spelled out in the template, since some
    servers pass no variables of a tokenizer's own."""
    named = [name for name in names if not name.startswith(_UNNAMED)]
    by_user = [name for name in named if names.index(name) >= ids.FIRST_FREE]
    variables = {
        "joiner": WORD_JOINER,
        "standard_names": [*(name for name in named if name not in by_user), _UNNAMED],
        "named_by_user": by_user,
    }
    lines = ["{{- '" + "".join(names[number] for number in opening) + "' -}}"]
    for name, value in variables.items():
        lines.append(f"{{%- set {name} = {json.dumps(value, ensure_ascii=False)} -%}}")
    return "\n".join([*lines, bundled.CHAT_TEMPLATE.read_text("utf-8")])


def is_standard(template: str) -> bool:
    """Whether some release wrote it, and not the user."""
    rest = template.partition("\n")[2]
    if hashlib.sha256(rest.encode()).hexdigest()[:16] in _EARLIER:
        return True
    return rest.split("\n", 3)[-1] == bundled.CHAT_TEMPLATE.read_text("utf-8")
