import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of public models and corpora."""
    if not os.environ.get("MRF_DATA"):
        pytest.skip("MRF_DATA does not name the folder of public data")
    return Path(os.environ["MRF_DATA"])
