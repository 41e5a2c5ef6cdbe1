"""Long checks of the interpreters, against each other and against others' code."""

import os

import pytest

long_run = [
    pytest.mark.skipif(
        not os.environ.get("GREENROOM_TEST_INTERPRETERS"), reason="run `make interpreters`"
    ),
    pytest.mark.timeout(1800),
]
