import gc
import os
from unittest import mock

import pytest

os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(autouse=True)
def _leave_no_trace():
    """Trainers set environment variables, and their optimizers linger in reference cycles."""
    with mock.patch.dict(os.environ):
        yield
    gc.collect(1)
