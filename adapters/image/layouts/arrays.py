"""As Keras and MedMNIST save them: x_train and y_train, or train_images and train_labels."""

import numpy as np

from toughen.core import Row, ToughenError

from ...shared.arrays import ARRAYS, read_arrays
from ...shared.files.walking import kind_of
from ...shared.manifest.named import rows_of_arrays
from ...shared.manifest.reading import Layout, Reading


def fits(reading: Reading) -> bool:
    return reading.path.is_file() and kind_of(reading.path.name) in ARRAYS


def rows(reading: Reading) -> list[Row]:
    def images(x: np.ndarray) -> np.ndarray:
        x = x[..., None] if x.ndim == 3 else x
        if x.dtype != np.uint8 or x.ndim != 4 or x.shape[3] not in (1, 3):
            raise ToughenError(
                f"{reading.path} has images of {x.dtype} shaped {x.shape}. Give uint8 shaped (N, "
                "height, width) or (N, height, width, 3)."
            )
        return x

    return rows_of_arrays(read_arrays(reading.path), reading.path.name, reading, images)


LAYOUT = Layout("arrays", fits, rows)
