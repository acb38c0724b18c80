"""Windows of 21 to 64 bits by the hashed model. The codebook is its window table and prior."""

from compressor.arrayfile import ArrayFile
from compressor.coding import wide
from compressor.coding.prior import Prior
from compressor.kernels import hashed_coding
from compressor.kernels.arrays import Array, Ragged
from compressor.kernels.hashed import new_scratch
from compressor.models import hashed
from compressor.settings import MAX_WINDOW_BYTES, CodeSettings
from compressor.storage import JsonObject
from compressor.threads import in_groups


def build(windows: hashed.Arrays, prior: Prior, bits: int, source: JsonObject) -> ArrayFile:
    about = {"version": hashed.FILE_VERSION, "kind": "hashed-model", "bits": bits, "source": source}
    arrays = hashed.named(hashed.WINDOWS, windows) | {"prior": wide.prior_counts(prior)}
    return ArrayFile.of(about | {"max_window_bytes": MAX_WINDOW_BYTES}, arrays)


class HashedWideCoder(wide.WideCoder):
    def __init__(self, codebook: ArrayFile, settings: CodeSettings) -> None:
        super().__init__(codebook, settings)
        arrays = hashed.checked(codebook, hashed.WINDOWS)
        self.num_parameters = hashed.num_parameters(arrays)
        table = hashed.for_kernels(arrays)
        self._model = hashed_coding.Model(table, wide.first_bounds(codebook), self._longest)

    def _code_segments(self, segments: Ragged, threads: int, roles: Array, codes: Array) -> None:
        flags = self._settings.iterative_compress, self._raw_up_to

        def code_group(first: int, stop: int) -> None:
            data, edges = segments.values, segments.bounds[first : stop + 1]
            hashed_coding.encode(self._model, new_scratch(), data, edges, *flags, roles, codes)

        in_groups(code_group, segments, threads)

    def _spell_codes(self, codes: Array, strings: Array, lengths: Array) -> None:
        hashed_coding.decode(self._model, new_scratch(), codes, strings, lengths)
