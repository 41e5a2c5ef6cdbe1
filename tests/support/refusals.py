"""Expecting a request to be refused."""

from contextlib import contextmanager

import pytest

import greenroom


@contextmanager
def refused(code, field=..., saying=""):
    with pytest.raises(greenroom.GreenroomError) as caught:
        yield
    error = caught.value
    assert (error.code, error.field if field is not ... else ...) == (code, field), error.message
    assert saying in error.message
