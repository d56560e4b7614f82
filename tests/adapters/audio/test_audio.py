import base64
import io
import json
import re

import numpy as np
import pytest
import soundfile
import torch

import media
from helpers import table
from toughen.adapters.audio import Audio, MelResNet
from toughen.adapters.audio.decoding import decode
from toughen.adapters.shared.files.cache import Undecodable
from toughen.core import LInf, Progress, ToughenError, evaluate
from toughen.core.runs.workflow import checked_trainer, read_plan


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype"),
    [
        ("a.wav", 8000, 1, "FLOAT"),
        ("a.WAV", 44100, 2, "PCM_24"),
        ("a.wav", 11127, 1, "PCM_16"),
        ("a.flac", 16000, 2, "PCM_16"),
        ("a.aiff", 8000, 1, "PCM_16"),
    ],
)
def test_rates_channels_and_formats_give_the_same_wave(tmp_path, name, rate, channels, subtype):
    wave = media.tone(440, rate=rate)[:, None] * ([1] if channels == 1 else [0.5, 1.5])
    soundfile.write(tmp_path / name, wave, rate, subtype)
    found = decode(tmp_path / name, 8000, 9000)
    assert len(found) in (800, 801)
    np.testing.assert_allclose(found[20:780], media.tone(440)[20:780], atol=2e-3)


def test_bad_files_are_named_together(tmp_path):
    folder = media.write_sounds(tmp_path / "data") / "low"
    (folder / "0.wav").write_bytes((folder / "0.wav").read_bytes()[:300])
    (folder / "1.wav").write_bytes(b"")
    (folder / "2.wav").write_bytes(b"no audio at all")
    soundfile.write(folder / "3.wav", [0, np.nan], 8000, "FLOAT")
    soundfile.write(folder / "4.wav", [], 8000)
    with pytest.raises(ToughenError, match=r"(?s)5 unreadable.*cut short.*empty.*NaN.*no audio"):
        Audio(folder.parent).read()


def test_long_and_silent_sounds_are_counted(tmp_path):
    folder = media.write_sounds(tmp_path / "data")
    soundfile.write(folder / "low" / "0.wav", np.zeros(2205), 22050)
    splits = Audio(folder, seconds=0.2).read()
    assert splits.facts == {"rate": 8000} and splits.train.lengths.max() == 1600
    assert [note[:23] for note in splits.notes] == [
        "2 recordings were cut t",
        "1 recordings are silent",
    ]


@pytest.mark.parametrize("rate", [8000, 44100])
@pytest.mark.parametrize("training", [False, True])
def test_neither_padding_nor_level_changes_a_logit(rate, training):
    model = MelResNet(3, rate, widths=[4, 8]).train(training)
    x, mask = torch.randn(3, 4000), torch.arange(4000) < torch.tensor([[2001], [1], [1600]])
    expected = model(x[:, :2001], mask[:, :2001])
    torch.testing.assert_close(model(1e-3 * x, mask), expected, atol=1e-4, rtol=1e-3)


def test_the_budget_follows_each_level_and_leaves_padding_alone(tmp_path):
    samples = Audio(media.write_sounds(tmp_path / "data")).read().train
    threat, batch = LInf(0.03, relative=True), samples.batch(torch.arange(16))
    model = MelResNet(2, 8000, widths=[4])
    result = evaluate(model, samples, threat, suite="pgd", keep_adversarial=True)
    change, attacked = (result.adversarial - batch.x).abs(), result.predicted == result.labels
    levels = (batch.x.square().sum(1) / batch.mask.sum(1)).sqrt()
    assert attacked.any() and not change[~batch.mask].any()
    torch.testing.assert_close(
        (change.amax(1) / levels)[attacked], torch.full([attacked.sum()], 0.03)
    )


@pytest.mark.slow
def test_a_run_learns_predicts_and_plays_its_sounds(toughen, tmp_path):
    data, run = media.write_sounds(tmp_path / "data", n=10), tmp_path / "run"
    keys = [f"data.path={data}", "model.widths=[8]", "train.lr=0.03", "train.epochs=20"]
    toughen("run", "audio/folder", *keys, "eval.eps=[]", "eval.effort=0.05", "--out", run)
    assert json.loads((run / "results.json").read_text("utf-8"))["robust"]["accuracy"] == 1
    sources = re.findall(
        r"data:audio/wav;base64,([^\"]+)", (run / "report.html").read_text("utf-8")
    )
    (clean, rate), (attacked, _) = (
        soundfile.read(io.BytesIO(base64.b64decode(s))) for s in sources[:2]
    )
    assert len(sources) == 8 and rate == 8000
    assert np.abs(attacked - clean).max() / clean.std() == pytest.approx(0.03, abs=0.002)
    soundfile.write(tmp_path / "new.ogg", media.tone(330, 0.3, 48000), 48000)
    assert table(toughen("predict", run, tmp_path / "new.ogg").stdout)[0]["label"] == "low"
    for form in ("pt2", "onnx"):
        assert "Wrote" in toughen("export", run, "--format", form).stdout


@pytest.mark.slow
def test_the_spoken_digits_have_their_official_split(real_data):
    splits = Audio(real_data / "fsdd").read()
    assert (len(splits.train), len(splits.test), splits.facts["rate"]) == (1200, 300, 8000)
    assert splits.classes == list("0123456789") and (splits.test.labels.bincount() == 30).all()


@pytest.mark.parametrize("form", ["AU", "RF64", "AIFF"])
def test_half_a_file_is_no_shorter_sound(tmp_path, form):
    soundfile.write(file := tmp_path / "a.wav", media.tone(440), 8000, format=form)
    assert len(decode(file, 8000, 9000)) == 800
    file.write_bytes(file.read_bytes()[:800])
    with pytest.raises(Undecodable, match="cut short"):
        decode(file, 8000, 9000)


def test_a_table_that_contradicts_the_digits_names_is_not_ignored(tmp_path):
    soundfile.write(tmp_path / "1_rec_007.wav", media.tone(440), 8000)
    (tmp_path / "labels.csv").write_text("path,label\n1_rec_007.wav,dog")
    with pytest.raises(
        ToughenError, match=r"layout=spoken-digits.*layout=file-table.*another label"
    ):
        Audio(tmp_path).read()


def test_an_odd_rate_is_not_resampled_inside_the_model():
    with pytest.raises(ToughenError, match=r"set data\.rate=16000"):
        MelResNet(2, 22254)


def test_the_floor_divides_the_mel_power():
    x, mask = torch.randn(2, 800), torch.ones(2, 800, dtype=torch.bool)
    usual, low = (MelResNet(2, 8000, floor=floor).features(x, mask)[0] for floor in (1, 0.01))
    torch.testing.assert_close(low.expm1(), 100 * usual.expm1(), rtol=1e-4, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("key", ["method.substitute", "eval.transfer"])
def test_a_run_at_another_rate_is_refused_before_training(toughen, tmp_path, key):
    keys = [
        f"data.path={media.write_sounds(tmp_path / 'data')}",
        f"data.cache={tmp_path / 'cache'}",
    ]
    keys += ["model.widths=[4]", "train.epochs=1", "eval.suite=pgd", "eval.eps=[]"]
    toughen("run", "audio/folder", *keys, "method=standard", "--out", tmp_path / "other")
    keys += ["method=abnn"] * (key == "method.substitute") + [f"{key}={tmp_path / 'other'}"]
    checked_trainer(read_plan("audio/folder", keys, Progress()))
    with pytest.raises(ToughenError, match=rf"{key} was trained .* 8,000 Hz, but .* 16,000 Hz"):
        checked_trainer(read_plan("audio/folder", [*keys, "data.rate=16000"], Progress()))
