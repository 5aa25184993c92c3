import numpy as np
import pytest

import packgrad as pg


@pytest.mark.parametrize(("size", "stride"), [(1, 1), (4, 2), (4, 5), (11, 3)])
def test_windows_are_transposed_slices(size, stride):
    signal = np.arange(33.0).reshape(11, 3)
    expected = [signal[start : start + size].T for start in range(0, 12 - size, stride)]
    cut = pg.data.windows(signal, size, stride)
    np.testing.assert_array_equal(cut, np.array(expected, np.float32), strict=True)


def test_a_flat_signal_is_one_channel_and_is_copied():
    signal = np.arange(4, dtype=np.float32)
    cut = pg.data.windows(signal, 2, 2)
    assert cut.tolist() == [[[0, 1]], [[2, 3]]]
    assert not np.shares_memory(cut, signal)


@pytest.mark.parametrize(
    ("shape", "size", "stride"), [((3, 2), 4, 1), ((3, 2, 2), 1, 1), ((3,), 0, 1), ((3,), 1, 0)]
)
def test_impossible_windows_are_refused(shape, size, stride):
    with pytest.raises(pg.PackgradError):
        pg.data.windows(np.zeros(shape), size, stride)
