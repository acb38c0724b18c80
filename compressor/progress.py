"""Progress of long work: a bar on a terminal, and a line now and then in a log.

It follows the "compressor" logger, so the library is silent unless that is set to INFO.
"""

import logging
import sys
import time

from tqdm import tqdm

from compressor.display import printable

log = logging.getLogger(__name__)
LOG_SECONDS = 15.0


class Progress:
    def __init__(self, label: str, total: int | None, unit: str = "B", done: int = 0) -> None:
        self._label, self._unit, self._initial = label, unit, done
        self._started = self._logged = time.monotonic()
        self._state, self._said = (done, total), done
        self._bar = None
        if log.isEnabledFor(logging.INFO) and sys.stderr is not None and sys.stderr.isatty():
            self._bar = tqdm(
                desc=printable(label), total=total, initial=done, unit=unit, unit_scale=True
            )

    def update(self, done: int, total: int | None = None) -> None:
        self._state = done, total or self._state[1]
        if self._bar is not None:
            self._bar.total = self._state[1]
            self._bar.update(done - self._bar.n)
        elif time.monotonic() - self._logged >= LOG_SECONDS:
            self._say()

    def _say(self) -> None:
        self._logged, self._said = time.monotonic(), self._state[0]
        log.info(
            tqdm.format_meter(
                *self._state,  # type: ignore[arg-type]
                elapsed=self._logged - self._started,
                ncols=None,
                prefix=self._label,
                unit=self._unit,
                unit_scale=True,
                initial=self._initial,
                bar_format="{desc}: {n_fmt}{unit} of {total_fmt}{unit}, {rate_noinv_fmt}, "
                "{remaining} left",
            )
        )

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *raised: object) -> None:
        if self._bar is not None:
            self._bar.close()
        elif raised[0] is None and self._said != self._state[0]:
            self._say()
