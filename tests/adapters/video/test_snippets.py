"""Training on a few frames of a clip, and decoding only what those need."""

import numpy as np
import pytest
import torch

from media import write_clip
from toughen.adapters.video import MotionCNN, Video, decoding
from toughen.adapters.video.sampling import FrameSampling
from toughen.core import Progress, ToughenError, evaluate
from toughen.core.runs.workflow import checked_trainer, read_plan


def moving(step, frames, seed, side=24):
    """A bright square that wraps around, so that no single frame tells its direction."""
    draws = np.random.default_rng(seed)
    picture, start = np.full((side, side, 3), 40, np.uint8), draws.integers(side, size=2)
    picture[:8, :8] = draws.integers(180, 255, 3)
    return [np.roll(picture, start + np.multiply(step, n), (0, 1)) for n in range(frames)]


@pytest.mark.parametrize(
    ("total", "expected"),
    [(1, [0, 0, 0, 0]), (2, [0, 1, 0, 1]), (8, [1, 3, 5, 7]), (10_000, [2494, 2506, 7494, 7506])],
)
def test_a_snippets_frames_differ_and_are_at_most_half_a_second_apart(total, expected):
    assert FrameSampling(4, 2).of(total) == expected


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.ts", "mpeg2video"), ("a.webm", "libvpx"), ("a.mkv", "mpeg4")],
)
def test_skipping_packets_changes_no_pixel(tmp_path, monkeypatch, name, codec):
    clip = write_clip(tmp_path / name, moving((1, 2), 600, 0, side=32), codec=codec)
    assert len(decoding._indexed(clip).needed([100, 550])) < 300
    with monkeypatch.context() as patch:
        patch.delattr(decoding, "_sample")
        quick = decoding.decode(clip, 6, 16, snippet=2)
    monkeypatch.setattr(decoding, "_only", lambda *_: None)
    assert np.array_equal(quick, decoding.decode(clip, 6, 16, snippet=2))


def test_training_sees_one_snippet_and_evaluation_several(tmp_path):
    write_clip(tmp_path / "a" / "clip.avi", frames=16)
    clips, rows = Video(tmp_path, frames=8, size=16, snippet=2).read().train, torch.zeros(99).long()
    levels = Video(tmp_path, frames=16, size=16).read().train.batch(rows[:1]).x.mean((0, 1, 3, 4))
    seen = clips.batch(rows[:1]).x.mean((0, 1, 3, 4))
    torch.testing.assert_close(seen, levels[[2, 3, 6, 7, 10, 11, 14, 15]], atol=0.009, rtol=0)
    drawn = (clips.training_batch(rows).x.mean((1, 3, 4))[..., None] - levels).abs().argmin(2)
    assert {tuple(pair) for pair in drawn.tolist()} == {(n, n + 1) for n in range(0, 16, 2)}
    with pytest.raises(ToughenError, match="multiple of snippet"):
        Video(tmp_path, frames=5, snippet=2)


@pytest.mark.parametrize(("seconds", "frames"), [(3, 8), (40, 40), (600, 64)])
def test_long_clips_get_more_snippets(tmp_path, seconds, frames):
    for name in ("a", "b"):
        for level in (0, 9):
            pictures = moving((0, 1), seconds, level + ord(name))
            write_clip(tmp_path / name / f"{level}.mp4", pictures, rate=1)
    plan = read_plan("video/folder", [f"data.path={tmp_path}"], Progress())
    assert plan.test.batch(torch.arange(1)).x.shape == (1, 3, frames, 48, 48)


def test_the_default_network_answers_with_the_mean_over_its_pairs():
    model, x = MotionCNN(3, width=4).eval(), torch.rand(2, 3, 6, 16, 16)
    torch.testing.assert_close(model(x), sum(map(model, x.split(2, 2))) / 3)
    assert model(x[:, :, :1]).shape == model(x[:, :, :5]).shape == (2, 3)


@pytest.mark.slow
def test_the_default_learns_the_direction_of_motion(tmp_path):
    steps = {"left": (0, -2), "right": (0, 2), "up": (-2, 0), "down": (2, 0)}
    for number, (name, step) in enumerate(steps.items()):
        for take in range(20):
            write_clip(tmp_path / name / f"{take}.avi", moving(step, 8, 100 * number + take))
    keys = [f"data.path={tmp_path}", "data.size=16", "model.width=16", "model.blocks=[1,1]"]
    plan = read_plan("video/folder", [*keys, "train.epochs=150"], Progress())
    trainer = checked_trainer(plan)
    trainer.run(plan.train)
    assert evaluate(trainer.model, plan.test, plan.recipe.threat()).robust.accuracy > 0.9


@pytest.mark.slow
def test_an_image_network_takes_a_clip_frame_by_frame(tmp_path, class_folders):
    import transformers as hub

    config = hub.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    hub.AutoModelForImageClassification.from_config(config).save_pretrained(tmp_path / "net")
    hub.ViTImageProcessor().save_pretrained(tmp_path / "net")
    keys = [f"data.path={class_folders}", f"model={tmp_path / 'net'}", "train.epochs=2"]
    plan = read_plan("video/folder", keys, Progress())
    trainer, x = checked_trainer(plan), plan.test.batch(torch.arange(2)).x
    trainer.run(plan.train)
    assert x.shape[2:] == (3, 96, 96) and plan.train.training_batch(torch.arange(2)).x.shape[2] == 1
    torch.testing.assert_close(trainer.model(x), sum(map(trainer.model, x.split(1, 2))) / 3)


@pytest.mark.slow
def test_an_export_is_audited_on_the_frames_that_it_was_trained_on(toughen, tmp_path):
    for name, step in {"left": (0, -1), "right": (0, 1)}.items():
        for take in range(4):
            write_clip(tmp_path / "clips" / name / f"{take}.avi", moving(step, 32, take))
    data, keys = tmp_path / "clips", ["threat.eps=0", "eval.eps=[]"]
    small = ["data.size=16", "model.width=2", "train.epochs=1"]
    toughen("run", "video/folder", f"data.path={data}", *small, *keys, "--out", tmp_path / "run")
    toughen("export", tmp_path / "run", "--format", "pt2")
    said = toughen("audit", tmp_path / "run" / "pt2", data, *keys, "--out", tmp_path / "audit")
    assert "8 frames, in runs of 2, of 16 × 16" in " ".join(said.output.split())
