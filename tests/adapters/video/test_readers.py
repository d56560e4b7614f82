import shutil
import struct

import numpy as np
import pytest
import torch

from toughen.adapters.shared.files.cache import Undecodable
from toughen.adapters.video import Video, adapter
from toughen.adapters.video.decoding import decode
from toughen.core import ToughenError
from toughen.core.data.samples import split


def read(path, **settings):
    return Video(path, **{"frames": 4, "size": 16} | settings).read()


def frame_numbers(frames):
    return ((frames.mean((1, 2, 3)) - 19) / 5).round().tolist()


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("a.avi", {"frames": 40}, [5, 15, 25, 35]),
        ("b.mp4", {"frames": 3, "codec": "libx264", "size": (24, 48), "rate": 60}, [0, 1, 1, 2]),
        ("c: #1 [x].MOV", {"frames": 1}, [0, 0, 0, 0]),
        ("d.webm", {"frames": 8, "codec": "libvpx-vp9", "size": (64, 18), "rate": 5}, [1, 3, 5, 7]),
    ],
)
def test_any_clip_gives_evenly_spaced_frames(tmp_path, write_clip, name, settings, expected):
    frames = decode(write_clip(tmp_path / name, **settings), 4, 16)
    assert (frames.shape, frames.dtype) == ((4, 16, 16, 3), np.uint8)
    assert frame_numbers(frames) == expected


def test_metadata_need_not_be_utf_8(tmp_path, write_clip):
    content = (path := write_clip(tmp_path / "a.avi", frames=8)).read_bytes()
    assert b"Lavf" in content
    path.write_bytes(content.replace(b"Lavf", b"caf\xe9"))
    assert frame_numbers(decode(path, 4, 16)) == [1, 3, 5, 7]


def test_a_header_that_overstates_the_frames_changes_nothing(tmp_path, write_clip):
    path = write_clip(tmp_path / "a.avi", frames=8)
    content = bytearray(path.read_bytes())
    for chunk, offset in ((b"avih", 24), (b"strh", 40)):
        struct.pack_into("<I", content, content.index(chunk) + offset, 50)
    path.write_bytes(content)
    assert frame_numbers(decode(path, 4, 16)) == [1, 3, 5, 7]


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_a_phones_clip_comes_upright(tmp_path, write_clip, degrees):
    upright = np.zeros((48, 32, 3), np.uint8)
    upright[:24, :16] = 255
    stored = np.ascontiguousarray(np.rot90(upright, -degrees // 90))
    frame = decode(write_clip(tmp_path / "a.mp4", [stored] * 2, rotation=degrees), 1, 16)[0]
    quarters = frame.reshape(2, 8, 2, 8, 3).mean((1, 3, 4))
    assert (quarters > 128).tolist() == [[True, False], [False, False]]


def test_class_folders_ignore_clutter(class_folders):
    for clutter in (".DS_Store", "dark/._take 0.avi", "dark/Thumbs.db", "notes.csv"):
        (class_folders / clutter).write_text("clutter")
    (class_folders / "dark/take 0.avi").rename(class_folders / "dark/take 0.AVI")
    splits = read(class_folders)
    batch = splits.train.batch(torch.arange(10))
    assert (splits.classes, splits.test) == (["dark", "light é"], None)
    assert (batch.x.shape, batch.axes) == ((10, 3, 4, 16, 16), "CTHW")
    assert torch.equal(batch.x.mean((1, 2, 3, 4)) > 0.5, batch.y == 1)


def test_train_and_test_folders_share_one_class_map(class_folders, tmp_path):
    shutil.copytree(class_folders, tmp_path / "set" / "Train")
    shutil.copytree(class_folders / "light é", tmp_path / "set" / "test" / "light é")
    assert read(tmp_path / "set").test.labels.tolist() == [1] * 5
    shutil.copytree(class_folders / "dark", tmp_path / "set" / "test" / "other")
    with pytest.raises(ToughenError, match="lacks: 'other'"):
        read(tmp_path / "set")


ROWS = [("dark/take 0.avi", "NA"), ("light é/take 1.avi", "=1+1"), ("dark/take 2.avi", "NA")]


@pytest.mark.parametrize(
    ("head", "form"),
    [
        ("path,label\n", "{0},{1}\n"),
        ("", "{0}\t{1}\n"),
        ("", '"{0}" {1}\n'),
        ("\ufeffMy clips;;\r\n\r\nClass;Length;FILE\r\n", "{1};3,5;{0}\r\n;;\r\n"),
        ("path,label\n", '"{0}" , {1}\n'),
    ],
)
def test_tables_as_people_save_them(class_folders, head, form):
    rows = "".join(form.format(*row) for row in ROWS).replace("dark/", "dark\\", 1)
    (class_folders / "list.csv").write_bytes((head + rows).encode())
    splits = read(class_folders / "list.csv")
    assert (splits.classes, splits.train.labels.tolist()) == (["=1+1", "NA"], [1, 0, 1])
    assert splits.train.batch(torch.arange(3)).x.mean((1, 2, 3, 4)).argsort().tolist() == [0, 2, 1]


def test_a_table_may_give_splits_and_groups(class_folders):
    rows = [f"dark/take {n}.avi,{n % 2},{'TEST' if n == 4 else 'train'},{n // 2}" for n in range(5)]
    (class_folders / "list.csv").write_text("\n".join(["file,label,split,group", *rows]))
    splits = read(class_folders / "list.csv")
    assert (splits.train.groups.tolist(), len(splits.test)) == ([0, 0, 1, 1], 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.avi,x,y\n", "which column holds the labels"),
        ("path,label\na.avi,x\nb.avi,\n", "line 3 lacks a path or a label"),
        ("path,label\na.avi,x\nb, c.avi,x\n", "line 3 has 3 cells"),
        ("path,label,split\na.avi,x,later\n", "line 2: the split is 'later'"),
        ("path,split\na.avi,train\n", "no table that labels its files"),
        ("path,label\na.doc,x\n", "no row with a file's path"),
    ],
)
def test_faulty_tables_are_explained(tmp_path, text, message):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(ToughenError, match=message):
        read(tmp_path)


def test_bad_files_are_named_together_and_skipped_only_on_request(class_folders):
    (class_folders / "dark/take 0.avi").write_bytes(b"")
    (class_folders / "dark/take 1.avi").write_bytes(b"not a video" * 99)
    (class_folders / "dark/take 2.avi").write_bytes(
        (class_folders / "dark/take 3.avi").read_bytes()[:900]
    )
    rows = [f"{name}/take {n}.avi,{name}" for name in ("dark", "light é") for n in range(6)]
    (class_folders / "list.csv").write_text("\n".join(rows), encoding="utf-8")
    with pytest.raises(ToughenError, match="2 missing, 3 unreadable") as caught:
        read(class_folders / "list.csv")
    assert all(f"dark/take {n}.avi" in str(caught.value) for n in (0, 1, 2, 5))
    splits = read(class_folders / "list.csv", skip_bad=True)
    assert len(splits.train) == 7 and "5 missing or unreadable files were skipped." in splits.notes


def test_only_what_changed_is_decoded_again_and_the_data_folder_stays_as_it_was(
    class_folders, write_clip, monkeypatch
):
    decoded = []
    monkeypatch.setattr(
        adapter, "decode", lambda path, **how: decoded.append(path.name) or decode(path, **how)
    )
    files = sorted(class_folders.rglob("*"))
    first = read(class_folders).train
    assert read(class_folders).train.digest() == first.digest() and len(decoded) == 10
    assert isinstance(first.files[0].array(), np.memmap)
    write_clip(class_folders / "dark/take 3.avi", level=90)
    first.files[0].file.write_bytes(b"cut short")
    assert read(class_folders).train.digest() != first.digest()
    assert sorted(decoded[10:]) == ["take 0.avi", "take 3.avi"]
    assert sorted(class_folders.rglob("*")) == files


@pytest.mark.parametrize("flip", [True, False])
def test_a_training_clip_gets_one_crop_and_flip_for_all_its_frames(tmp_path, write_clip, flip):
    ramp = np.broadcast_to(np.arange(0, 256, 8, dtype=np.uint8)[None, :, None], (32, 32, 3))
    write_clip(tmp_path / "a" / "ramp.avi", [np.ascontiguousarray(ramp)] * 4)
    batch = read(tmp_path, flip=flip).train.training_batch(torch.zeros(60, dtype=torch.long))
    assert batch.x.std(2).max() < 0.02 and 0 <= batch.x.min() <= batch.x.max() <= 1
    rise = (batch.x[..., -1] - batch.x[..., 0]).mean((1, 2, 3))
    assert (rise < 0).float().mean().item() == pytest.approx(0.5 if flip else 0, abs=0.2 * flip)
    torch.testing.assert_close(
        rise, batch.augmentation["affine"][:, 0, 0] * 15 / 16, atol=0.05, rtol=0
    )
    assert rise.abs().min() < 0.72 and rise.abs().max() > 0.87


def test_ucf101_lists(tmp_path, write_clip):
    names = [
        f"{c}/v_{c}_g0{g}_c0{n}.avi" for c in ("Jump", "Run") for g in (1, 2, 3) for n in (1, 2)
    ]
    for level, name in enumerate(names):
        write_clip(tmp_path / "UCF-101" / name.replace("Jump/", "jump/"), level=10 * level)
    lists = tmp_path / "ucfTrainTestlist"
    lists.mkdir()
    train = [f"{name} {1 if 'Jump' in name else 7}\r\n" for name in names if "g02" not in name]
    (lists / "trainlist02.txt").write_bytes("".join(train).encode())
    (lists / "testlist02.txt").write_bytes(
        "".join(f"{n}\r\n" for n in names if "g02" in n).encode()
    )
    for path in (tmp_path, tmp_path / "UCF-101"):
        splits = read(path, fold=2)
        assert (splits.classes, splits.test.labels.tolist()) == (["Jump", "Run"], [0, 0, 1, 1])
    assert splits.train.groups.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    with pytest.raises(ToughenError, match=r"no file .*trainlist01\.txt"):
        read(tmp_path)
    shutil.copytree(tmp_path / "UCF-101", tmp_path / "UCF-101_adv")
    write_clip(tmp_path / "UCF-101_adv" / names[-1], level=0)
    assert read(tmp_path, fold=2).train.digest() == splits.train.digest()
    (tmp_path / "UCF-101").rename(tmp_path / "other")
    with pytest.raises(ToughenError, match=r"Both .* hold clips"):
        read(tmp_path, fold=2)


@pytest.mark.slow
def test_real_ucf101_folds(real_data):
    tests = []
    for fold in (1, 2, 3):
        splits = Video(
            real_data / "ucf101", lists="ucfTrainTestlist_subset", fold=fold, frames=2, size=8
        ).read()
        assert (len(splits.train), splits.test.labels.bincount().tolist()) == (252, [14] * 7)
        tests += [clip.file for clip in splits.test.files]
    assert len(set(tests)) == 3 * 98
    rest, part = split(splits.train, 0.1, 0)
    assert len(part) == 28 and not set(rest.groups.tolist()) & set(part.groups.tolist())
    with pytest.raises(ToughenError, match="12,970 missing, 0 unreadable"):
        Video(real_data / "ucf101", frames=2, size=8).read()


def test_real_hmdb51_clips(real_data):
    files = sorted((real_data / "hmdb51" / "hmdb51_org").glob("*/*.avi"))
    assert [decode(file, 16, 128).shape for file in files] == [(16, 128, 128, 3)] * 4
    splits = read(real_data / "hmdb51", skip_bad=True)
    assert splits.classes == ["cartwheel", "wave"]
    assert (splits.train.labels.tolist(), splits.test.labels.tolist()) == ([0, 1], [1])
    assert "5,097 missing" in splits.notes[0] and "1 of the 1,530 test clips" in splits.notes[1]
    assert "no training clips left: brush_hair, catch" in splits.notes[2]


def test_a_mirrored_clip_comes_the_right_way_round(tmp_path, write_clip):
    stored = np.zeros((32, 32, 3), np.uint8)
    stored[:16, 16:] = 255
    frame = decode(write_clip(tmp_path / "a.mp4", [stored] * 2, mirrored=True), 1, 16)[0]
    quarters = frame.reshape(2, 8, 2, 8, 3).mean((1, 3, 4))
    assert (quarters > 128).tolist() == [[True, False], [False, False]]


@pytest.mark.parametrize("suffix", [".avi", ".mkv", ".mp4"])
def test_a_download_that_broke_off_is_no_shorter_clip(tmp_path, write_clip, suffix):
    noise = list(np.random.default_rng(0).integers(0, 255, (50, 32, 32, 3), np.uint8))
    path = write_clip(tmp_path / f"a{suffix}", noise)
    assert len(decode(path, 4, 16)) == 4
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(Undecodable):
        decode(path, 4, 16)


def test_splits_under_any_usual_name(class_folders, tmp_path):
    for name in ("train_set", "val", "Eval", "Test Set"):
        shutil.copytree(class_folders, tmp_path / "set" / name)
    splits = read(tmp_path / "set")
    assert (splits.classes, len(splits.train), len(splits.test)) == (["dark", "light é"], 30, 10)
    shutil.copytree(class_folders, tmp_path / "set" / "holdout")
    with pytest.raises(ToughenError, match="holdout lies beside"):
        read(tmp_path / "set")


def test_a_class_may_be_called_train_and_other_files_are_counted(class_folders):
    (class_folders / "dark").rename(class_folders / "train")
    (class_folders / "train/take 0.avi").rename(class_folders / "train/take 0.xyz")
    splits = read(class_folders)
    assert (splits.classes, len(splits.train)) == (["light é", "train"], 9)
    assert "1 with .xyz" in splits.notes[0]


@pytest.mark.parametrize("column", ["", ",{part}"])
def test_tables_of_splits_beside_class_folders_decide_the_split(class_folders, column):
    for part, takes in (("train", (0, 1, 2)), ("test", (4,))):
        end = column.format(part=part)
        rows = [f"{c}/take {n}.avi,{c}{end}" for c in ("dark", "light é") for n in takes]
        (class_folders / f"{part}.csv").write_text("\n".join(rows), encoding="utf-8")
    splits = read(class_folders)
    assert (len(splits.train), len(splits.test)) == (6, 2)


@pytest.mark.parametrize("header", ["path,label,stage\n", ""])
def test_no_row_of_a_table_vanishes(class_folders, header):
    (class_folders / "dark/take 0.avi").rename(class_folders / "~odd.divx")
    rows = "~odd.divx,a,train\ndark/take 1.avi,b,train\ndark/take 2.avi,b,test\n"
    (class_folders / "list.csv").write_text(header + rows)
    splits = read(class_folders / "list.csv")
    assert (splits.train.labels.tolist(), splits.test.labels.tolist()) == ([0, 1], [1])


def test_copies_join_their_groups_and_a_group_on_both_sides_is_a_doubt(class_folders):
    shutil.copy(class_folders / "dark/take 0.avi", class_folders / "dark/take 1.avi")
    sides = ["train,a", "train,b", "train,b", "train,c", "test,c"]
    rows = [f"dark/take {n}.avi,{n % 2},{side}" for n, side in enumerate(sides)]
    (class_folders / "list.csv").write_text("\n".join(["file,label,split,group", *rows]))
    splits = read(class_folders / "list.csv")
    assert splits.train.groups.tolist() == [0, 0, 0, 1]
    assert [(found.code, found.doubt) for found in splits.warnings] == [("shared-groups", True)]
