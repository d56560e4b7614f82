import pytest

import media


@pytest.fixture
def write_clip():
    return media.write_clip


@pytest.fixture
def class_folders(tmp_path):
    return media.write_clips(tmp_path / "clips")
