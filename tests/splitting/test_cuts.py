import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compressor import Splitter
from compressor.kernels import cuts

numbers = st.one_of(st.floats(-60, 60, width=32), st.sampled_from([0.0, 1.0, 2.5]))
score_lists = st.lists(numbers, min_size=1, max_size=80).map(lambda v: np.array(v, np.float32))
quantiles = st.one_of(st.floats(0, 1), st.sampled_from([0.0, 0.9, 0.95, 1.0]))


@given(score_lists, quantiles)
def test_quantile_is_numpys(values, q):
    assert cuts.quantile(values, q) == np.quantile(values.astype(float), q)


@pytest.mark.parametrize("q", [0.0, 0.5, 0.9, 0.95, 1.0])
def test_quantile_of_many_skewed_values(q):
    values = np.random.default_rng(0).exponential(1, 50_001).astype(np.float32) ** 4
    assert cuts.quantile(values, q) == np.quantile(values.astype(float), q)


@given(score_lists, quantiles, quantiles)
def test_starts_follow_both_rules(scores, level, rise):
    wide, rises = scores.astype(float), np.diff(scores).astype(float)
    cut = wide > np.quantile(wide, level)
    if len(rises):
        cut[1:] |= rises > np.quantile(rises, rise)
    cut[0] = True
    options = {"base_global_quantile": level, "base_monotonic_quantile": rise}
    found = Splitter.load(segmentation="none", **options).cut(scores)
    assert found.tolist() == np.flatnonzero(cut).tolist()


def test_fixed_thresholds_replace_quantiles():
    splitter = Splitter.load(segmentation="none", global_threshold=5, monotonic_threshold=2)
    assert splitter.cut([9, 1, 4, 5, 6, 0, 2]).tolist() == [0, 2, 4]
    assert splitter.cut([9, 1, 4, 5, 6, 0, 2], quantile=1.0).tolist() == [0]


def test_segmentations_without_a_model():
    def starts(segmentation, text):
        splitter = Splitter.load("absent", segmentation=segmentation, segment_size=3)
        return splitter.split(text).tolist()

    assert starts("lines", "a\n\nbc\n") == [0, 2, 3]
    assert starts("fixed", "abcdefg") == [0, 3, 6]
    assert starts("none", "a\nb") == [0]
    assert starts("lines", "") == starts("fixed", "") == starts("none", "") == []
