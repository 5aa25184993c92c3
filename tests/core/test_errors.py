import pickle

import pytest

from packgrad.core import errors

CLASSES = [value for value in vars(errors).values() if isinstance(value, type)]


@pytest.mark.parametrize("kind", CLASSES)
def test_an_error_can_travel_between_processes(kind):
    assert isinstance(kind.__new__(kind), errors.PackgradError)  # as Dask rebuilds it
    arrived = pickle.loads(pickle.dumps(kind("the cause")))
    assert (type(arrived), str(arrived)) == (kind, "the cause")
