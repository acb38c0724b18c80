"""How well the model predicts each document. Encoded or garbled text costs the most bits."""

import numpy as np

from compressor.analysis.comparison import ALL, MOST_GROUPS, Table, groups_of
from compressor.analysis.study import Study
from compressor.display import printable
from compressor.storage import JsonObject

PERCENTILES = (0, 10, 50, 90, 100)
_SHOWN_CHARACTERS = 50


def summary(
    study: Study, field: str | None, most_groups: int = MOST_GROUPS, count: int = 3
) -> JsonObject:
    """Bits per byte by the field's values, and the documents at each end."""
    bits = study.bits_per_byte
    groups = [*groups_of(study, field, most_groups), (ALL, list(range(len(bits))))]
    ranked = np.argsort(bits, kind="stable")

    def document(number: int) -> JsonObject:
        item = study.items[number]
        start = item.text[: 4 * _SHOWN_CHARACTERS].decode(errors="ignore")[:_SHOWN_CHARACTERS]
        return {"name": item.name, "bits_per_byte": float(bits[number]), "begins_with": start}

    def spread(name: str, some: list[int]) -> JsonObject:
        values = dict(
            zip(PERCENTILES, np.percentile(bits[some], PERCENTILES).tolist(), strict=True)
        )
        return {"name": name, "documents": len(some), "percentiles": values}

    return {
        "groups": [spread(name, some) for name, some in groups],
        "least_predictable": list(map(document, ranked[::-1][:count])),
        "most_predictable": list(map(document, ranked[:count])),
    }


def tables(study: Study, field: str | None, most_groups: int = MOST_GROUPS) -> dict[str, Table]:
    """`summary`, by title."""
    found = summary(study, field, most_groups)
    header = [field or "", "Documents", "Least", "10%", "Median", "90%", "Most"]
    spreads = [
        [group["name"][:40], f"{group['documents']:,}"]
        + [f"{bits:.2f}" for bits in group["percentiles"].values()]
        for group in found["groups"]
    ]
    shown = {"The model's bits per byte": [header, *spreads]}
    for end in ("least", "most"):
        shown[f"The {end} predictable"] = [["", "Bits per byte", "Begins with"]] + [
            [one["name"][-40:], f"{one['bits_per_byte']:.2f}", printable(repr(one["begins_with"]))]
            for one in found[f"{end}_predictable"]
        ]
    return shown
