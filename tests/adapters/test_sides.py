"""No group and no time step lies on two sides. The values tell which each is, not the manifest."""

import random
from itertools import combinations

import drawn
import numpy as np
import pandas
import pytest
import torch
from drawn import ADAPTERS, numbers_in, plan_of, save_table, seeds, writers_for

from toughen.core.data.samples import split

STEPS = 600


def sides_of(plan, seed):
    """For training, for the validation that training draws, and for testing."""
    sides = *split(plan.train, 0.2, seed), plan.test
    assert all(map(len, sides))
    return sides


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("seed", seeds(3))
def test_no_group_lies_on_two_sides(adapter, seed, tmp_path):
    draws = random.Random(f"{adapter} {seed}")
    marks = [[], ["fold"], ["test", "validation"]][seed % 3]
    traits = {draws.choice(["classes", "numbers", "sets"]), "words", "group", *marks}
    samples, keys = drawn.draw(seed, traits)[1], [f"seed={seed}"]
    writer = draws.choice([w for w in writers_for(traits, seed) if w.adapter == adapter])
    if "fold" in traits:
        keys.append(f"data.fold={draws.randint(1, 3)}")
    plan = plan_of(adapter, writer(samples, tmp_path / "data"), *keys)
    sides = [{samples[n].group for n in numbers_in(adapter, s)} for s in sides_of(plan, seed)]
    assert not any(ours & theirs for ours, theirs in combinations(sides, 2)), writer.name


def exported(frame, way, draws):
    """One machine's rows, as one export or as several."""
    a, b = (int(len(frame) * draws.uniform(*within)) for within in ((0.3, 0.4), (0.6, 0.7)))
    return {
        "in order": [frame],
        "newest first": [frame[::-1]],
        "shuffled": [frame.sample(frac=1, random_state=draws.randrange(99))],
        "in parts": [frame[b:], frame[:a], frame[a:b]],
        "in parts that overlap": [frame[b - 40 :], frame[: a + 40], frame[a:b]],
    }[way]


def write_recordings(folder, machines, way, files, draws):
    """Gives the machine and the time step that each value of the first channel stands for."""
    codes = np.random.default_rng(draws.randrange(99)).permutation(machines * STEPS)
    tables = {}
    for machine, own in enumerate(codes.reshape(machines, STEPS)):
        times = pandas.date_range("2024-03-14", periods=STEPS, freq="min")
        frame = pandas.DataFrame({"time": times, "code": own, "flow": np.cos(own).round(3)})
        frame["label"] = np.where(np.arange(STEPS) // 45 % 2, "worn", "ok")
        if machines > 1:
            frame["machine"] = f"m{machine}"
        for start in draws.sample(range(STEPS), draws.randint(0, 3)):
            frame = frame.drop(range(start, start + draws.choice([1, 2, 20])), errors="ignore")
        for number, part in enumerate(exported(frame, way, draws)):
            name = {"one": "log", "by machine": f"log{machine}", "by export": f"log{number}"}[files]
            tables.setdefault(name, []).append(part)
    for name, parts in tables.items():
        save_table(pandas.concat(parts), folder / f"{name}.csv")
    return [divmod(step, STEPS) for step in codes.argsort().tolist()]


def steps_in(values, steps):
    """A value that was filled in by interpolation is no step's, unless by chance."""
    rows = [[steps[int(v)] if v.is_integer() else None for v in row] for row in values.tolist()]
    found = set()
    for row in rows:
        starts = [(step[0], step[1] - at) for at, step in enumerate(row) if step]
        machine, start = max(starts, key=starts.count)
        found |= {step for step in row if step and step[0] == machine and abs(step[1] - start) < 40}
    return found


WAYS = ["in order", "newest first", "shuffled", "in parts", "in parts that overlap"]


def recording(way, seed, folder, *keys):
    """The batch of each side, the steps by their codes, and the number of machines."""
    draws = random.Random(f"{way} {seed}")
    machines, window = (1, draws.randint(3, 6))[seed % 2], draws.randint(4, 14)
    files = draws.choice(["one", "by machine", "by export"])
    steps = write_recordings(folder, machines, way, files, draws)
    keys = [f"data.window={window}", f"data.stride={draws.randint(1, window + 2)}", *keys]
    plan = plan_of("timeseries", folder, *keys, f"seed={seed}")
    return [side.batch(torch.arange(len(side))) for side in sides_of(plan, seed)], steps, machines


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("seed", seeds(2))
def test_no_step_of_a_recording_lies_on_two_sides(way, seed, tmp_path):
    batches, steps, machines = recording(way, seed, tmp_path)
    for ours, theirs in combinations([steps_in(batch.x[:, 0], steps) for batch in batches], 2):
        assert not ours & theirs
        assert machines == 1 or not dict(ours).keys() & dict(theirs).keys()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("seed", seeds(2))
def test_a_forecast_is_judged_only_on_later_times_than_it_learnt_from(way, seed, tmp_path):
    keys = f"data.horizon={random.Random(seed).randint(1, 8)}", "data.ignore=[label]"
    batches, steps, _ = recording(way, seed, tmp_path, *keys)
    for earlier, later in combinations(batches, 2):
        last = dict(sorted(steps_in(torch.cat([earlier.x, earlier.y], 2)[:, 0], steps)))
        targets = [steps[int(value)] for value in later.y[:, 0].flatten().tolist()]
        assert [(machine, time) for machine, time in targets if time <= last[machine]] == []
