"""A recipe for each adapter, with data for it and keys that make its model tiny."""

import media
from corpora import write_reviews
from helpers import write_ucr

SETTINGS = {
    "timeseries": (
        "timeseries/folder",
        write_ucr,
        ["model.widths=[4, 8]", "model.trials=null", "train.augment=[warp]"],
    ),
    "video": (
        "video/folder",
        media.write_clips,
        ["data.frames=4", "data.size=16", "model.width=2", "model.blocks=[1, 1]"],
    ),
    "text": ("text/table", write_reviews, ["model=lstm", "model.width=8", "eval.swaps=0"]),
    "image": ("image/folder", media.write_pictures, ["model.width=4", "model.blocks=[1, 1]"]),
    "audio": ("audio/folder", media.write_sounds, ["model.widths=[4, 8]"]),
}


def command(adapter, folder):
    recipe, write, keys = SETTINGS[adapter]
    return [recipe, *keys, f"data.path={write(folder / 'data')}"]
