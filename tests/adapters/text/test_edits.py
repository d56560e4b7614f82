"""Attacks that edit words, against a search of all sentences."""

import itertools
import json
import pickle

import joblib
import numpy as np
import pytest
import torch
import transformers
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import nn

from corpora import (
    SUBSTITUTES,
    RobustTrainer,
    numbered,
    plain_logits,
    reviews,
    save_model,
    tokenizer_of,
    trainer_of,
    untrained,
    write_reviews,
    write_wordnet,
)
from helpers import METHODS, same_weights, table
from toughen.adapters.text import LSTM
from toughen.adapters.text.encoder import Encoder
from toughen.core import (
    PGDAT,
    Batch,
    BeamSearch,
    BlackBox,
    LInf,
    MultiLabel,
    Regression,
    Rewrites,
    Site,
    Square,
    Synonyms,
    ToughenError,
    Typos,
    evaluate,
    fit,
    load,
)
from toughen.core.data.tokens import counterparts
from toughen.reports import write_report

TEXTS, LABELS = numbered(24)
CLEAN = {"standard", "smoothing"}
ON_WORDS = {*CLEAN, "auto", "pgd-at", "fast-at", "trades", "mart", "aat", "fdcr"}


def synonyms(eps):
    return Synonyms(eps, SUBSTITUTES)


class Convolutional(nn.Module):
    def __init__(self, tokenizer):
        super().__init__()
        self.table, self.head = nn.Embedding(len(tokenizer), 8), nn.Linear(8, 2)
        self.convolution = nn.Conv1d(8, 8, 3, padding=1)

    def embed(self, ids):
        return self.table(ids)

    def forward(self, x, mask):
        features = self.convolution((x * mask[..., None]).mT).relu()
        return self.head((features * mask[:, None]).amax(2))


def balanced(kind):
    """A model whose boundary lies amid the texts, its tokenizer, and its scores for any texts."""
    tokenizer = tokenizer_of(kind if kind in ("roberta", "gpt2") else "bert")
    if kind == "lstm":
        model = LSTM(vars(Encoder.of(tokenizer, 32)), 2, width=8, layers=1, embedding=8).eval()
    else:
        model = Convolutional(tokenizer) if kind == "cnn" else untrained(kind)[0]

    @torch.no_grad()
    def scores(texts):
        if kind not in ("lstm", "cnn"):
            return plain_logits(model, tokenizer, texts)
        ids = tokenizer(texts, padding=True, return_tensors="pt")
        return model(model.embed(ids.input_ids), ids.attention_mask.bool())

    head = [module for module in model.modules() if isinstance(module, nn.Linear)][-1]
    head.bias = nn.Parameter((0 if head.bias is None else head.bias.data) - scores(TEXTS).mean(0))
    return model, tokenizer, scores


def sentences(threat, text, edits):
    for sites in itertools.combinations(threat.sites(text)[::-1], edits):
        for options in itertools.product(*(site.options for site in sites)):
            new = text
            for (start, end, _), option in zip(sites, options, strict=True):
                new = new[:start] + option + new[end:]
            yield new


def fewest_edits(scores, threat, texts, labels):
    def breaks(text, label, edits):
        tried = list(sentences(threat, text, edits))
        return tried and (np.asarray(scores(tried)).argmax(1) != label).any()

    return [
        next((n for n in range(int(threat.eps) + 1) if breaks(*pair, n)), torch.inf)
        for pair in zip(texts, labels, strict=True)
    ]


@pytest.mark.parametrize("threat", [synonyms(1), Typos(1), synonyms(3)], ids=["1", "typo", "3"])
@pytest.mark.parametrize("kind", ["bert", "lstm", "cnn"])
def test_the_verdicts_are_those_of_an_exhaustive_search(kind, threat):
    model, tokenizer, scores = balanced(kind)
    labels = scores(TEXTS).argmax(1).tolist()
    result = evaluate(model, (TEXTS, labels), threat, tokenizer=tokenizer)
    assert result.breaking_eps.tolist() == fewest_edits(scores, threat, TEXTS, labels)
    assert 0 < result.robust.correct < 24 and scores(result.sentences).argmax(1).equal(
        result.attacked
    )


@pytest.mark.parametrize("kind", ["roberta", "gpt2"])
def test_each_success_is_a_real_string_under_any_tokenizer(kind):
    model, tokenizer, scores = balanced(kind)
    result = evaluate(model, TEXTS, synonyms(2), tokenizer=tokenizer, keep_adversarial=True)
    assert scores(result.sentences).argmax(1).equal(result.attacked) and not result.survived.all()
    for text, new, ids in zip(TEXTS, result.sentences, result.adversarial.tolist(), strict=True):
        assert any(new in sentences(synonyms(2), text, edits) for edits in range(3))
        assert ids[: len(own := tokenizer(new).input_ids)] == own
    assert not result.labelled and pickle.loads(pickle.dumps(result)).sentences == result.sentences


def test_the_gradient_alone_finds_a_linear_models_worst_edits():
    tokenizer = tokenizer_of("bert")
    model = Convolutional(tokenizer)
    model.forward = lambda x, mask: model.head((x * mask[..., None]).sum(1))
    single = {word: [o for o in own if o in tokenizer.vocab] for word, own in SUBSTITUTES.items()}
    threat, keys = Synonyms(2, single), {"tokenizer": tokenizer}
    guided = evaluate(model, TEXTS, threat, suite=BeamSearch(1, 1), **keys)
    assert guided.survived.equal(
        evaluate(model, TEXTS, threat, suite="exhaustive", **keys).survived
    )
    assert not guided.survived.all() and guided.attacks[1].forward < 5 * 24


def counting(texts):
    """Positive until most of the words `good` are gone."""
    return np.array([[t.count("fine"), t.count("good") + 0.5] for t in texts], float)


def test_a_share_of_the_words_allows_longer_texts_more_edits():
    texts = ["good good good" + " it" * n for n in (0, 4, 5, 17)]
    result = evaluate(counting, (texts, [1] * 4), Synonyms(0.25, {"good": ["fine"]}), eps=[0.1])
    assert result.breaking_eps.tolist() == [torch.inf, torch.inf, 0.25, 0.1]
    assert "up to 25% of the words" in str(result)


def test_texts_with_nothing_to_swap_are_counted_and_named():
    texts = ["good good good"] * 20 + ["so it is"]
    result = evaluate(counting, (texts, [1] * 21), Synonyms(1, {"good": ["fine"]}))
    (warning,) = (w for w in result.warnings if w.code == "nothing-to-swap")
    assert "1 of the 21" in warning.message and "attacked: 20." in warning.message
    assert result.editable.tolist() == [True] * 20 + [False] and not warning.doubt
    assert not evaluate(counting, (texts[-3:], [1] * 3), synonyms(1)).trusted


@pytest.fixture(scope="module")
def estimator():
    texts, labels = zip(*reviews(40), strict=True)
    return make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, labels)


@pytest.mark.parametrize("form", ["estimator", "labels", "function"])
def test_a_black_box_is_asked_about_strings(estimator, form):
    texts, names = map(list, zip(*reviews(12, seed=1), strict=True))
    asked = []

    def decided(given):
        asked.extend(given)
        return estimator.predict(given).tolist()

    box = {"estimator": estimator, "labels": decided, "function": estimator.predict_proba}[form]
    threat, labels = Typos(1), [int(name == "pos") for name in names]
    result = evaluate(box, (texts, names), threat)
    assert result.breaking_eps.tolist() == fewest_edits(
        estimator.predict_proba, threat, texts, labels
    )
    assert result.queries.gives == ("labels" if form == "labels" else "scores")
    assert form != "labels" or result.queries.total == len(asked)


def test_a_black_box_gets_every_character_and_no_more_queries_than_its_limit():
    texts, asked = [("Héllo\t[SEP] 😀\0\n good", "世界 words")], []

    def scores(given):
        asked.extend(given)
        return [[0.0, 5.0 + len(first)] for first, _ in given]

    result = evaluate(BlackBox(scores, queries=40), (texts, [1]), Typos(3))
    assert asked[0] == texts[0] and len(set(asked)) > 20 and result.queries.total == len(asked) < 50
    assert any(second != texts[0][1] for _, second in asked)


@pytest.mark.slow
def test_a_pipeline_and_an_encoder_decoder_are_attacked_by_queries():
    model, tokenizer, scores = balanced("bert")
    labels, threat = scores(TEXTS).argmax(1).tolist(), synonyms(2)
    box = BlackBox(transformers.pipeline("text-classification", model=model, tokenizer=tokenizer))
    found = evaluate(box, (TEXTS, labels), threat).breaking_eps.tolist()
    assert found == fewest_edits(scores, threat, TEXTS, labels)

    sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    model, tokenizer = untrained("bart", **sizes, eos_token_id=3, pad_token_id=0, init_std=0.5)
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    model.classification_head.out_proj.bias.data -= plain_logits(model, tokenizer, TEXTS).mean(0)
    result = evaluate(model, TEXTS, threat, tokenizer=tokenizer)
    wanted = fewest_edits(
        lambda t: plain_logits(model, tokenizer, t), threat, TEXTS, result.labels.tolist()
    )
    assert result.survived.tolist() == [n > 2 for n in wanted] and not result.survived.all()
    with pytest.raises(ToughenError, match="synonyms or typos"):
        evaluate(model, TEXTS, LInf(0.05), tokenizer=tokenizer)


def test_a_target_and_other_tasks():
    model, tokenizer, scores = balanced("cnn")
    threat, keys = synonyms(1), {"tokenizer": tokenizer}
    every = [scores([text, *sentences(threat, text, 1)]) for text in TEXTS]
    aimed = evaluate(model, (TEXTS, LABELS), threat, target=1, **keys)
    reached = [bool((own.argmax(1) == 1).any()) for own in every]
    assert all(
        r == (a == 1) for r, a, y in zip(reached, aimed.attacked, LABELS, strict=True) if not y
    )

    y = scores(TEXTS) + 0.01
    worst = [(own - row).square().mean(1).max() for own, row in zip(every, y, strict=True)]
    result = evaluate(model, (TEXTS, y), threat, task=Regression(), **keys)
    assert result.robust.rmse == pytest.approx(float(torch.stack(worst).mean().sqrt()), rel=1e-4)
    tags = evaluate(model, (TEXTS, (scores(TEXTS) > 0).float()), threat, task=MultiLabel(), **keys)
    assert tags.survived.tolist() == [bool(((own > 0) == (own[0] > 0)).all()) for own in every]


def test_a_threat_of_ones_own_needs_only_its_sites(tmp_path):
    class Shouting(Rewrites):
        def sites(self, sentence):
            return [Site(at, at + 4, ("<b>",)) for at in [sentence.find("good")] if at >= 0]

    result = evaluate(lambda texts: [[1.0, 2 * ("good" in t)] for t in texts], TEXTS, Shouting(1))
    assert result.survived.tolist() == ["good" not in text for text in TEXTS]
    page = write_report(result, tmp_path / "report.html").read_text("utf-8")
    assert "<del>good</del> <ins>&lt;b&gt;</ins>" in page


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m, t: Typos(1.5), "0, 1, 2"),
        (lambda m, t: Typos(-1), "from 0 up"),
        (lambda m, t: evaluate(m, TEXTS, Typos(2), eps=[0.5], tokenizer=t), "0, 1, 2"),
        (lambda m, t: evaluate(m, TEXTS, Typos(2), suite=Square(), tokenizer=t), "L∞"),
        (lambda m, t: evaluate(m, TEXTS, Typos(2), suite="apgd", tokenizer=t), "suite fast"),
        (lambda m, t: evaluate(m, TEXTS, Typos(2), suite="verify", tokenizer=t), "[Tt]okens|linf"),
        (lambda m, t: evaluate(m, TEXTS, LInf(1), suite="beam", tokenizer=t), "edits words"),
        (lambda m, t: BeamSearch()(m, TEXTS, Typos(2), tokenizer=t), "sentences"),
        (lambda m, t: evaluate(m, (TEXTS, LABELS), Typos(2)), "tokenizer"),
        (lambda m, t: evaluate(nn.Linear(3, 2), torch.ones(4, 3), Typos(2)), "samples' words"),
        (lambda m, t: evaluate(counting, (TEXTS, LABELS), LInf(1)), "Synonyms|synonyms"),
    ],
)
def test_what_has_no_meaning_is_refused(call, words):
    with pytest.raises(ToughenError, match=words):
        call(*untrained())


@pytest.mark.parametrize("method", METHODS)
def test_a_method_trains_against_words_or_says_why_not(method):
    model, tokenizer = untrained()
    keys = {"method": method, "threat": synonyms(2), "tokenizer": tokenizer, "validation": 0}
    if method == "abnn":
        keys["method"] = {"name": method, "substitute": "torchvision/resnet18"}
    if method not in ON_WORDS:
        with pytest.raises(ToughenError, match=r"small steps|convolutions|substitute"):
            fit(model, (TEXTS, LABELS), **keys)
        return
    fit(model, (TEXTS, LABELS), epochs=2, batch_size=8, eps_warmup=0.5, **keys)
    before, after = untrained()[0].get_input_embeddings(), model.get_input_embeddings()
    moved = (before.weight - after.weight)[tokenizer.vocab["##s"]].abs().max()
    assert (moved > 1e-5) == (method not in CLEAN)  # Only a substitute has that token.


@pytest.mark.slow
def test_training_withstands_what_standard_training_does_not():
    """The rarer words tell the label too, but only a model that has to learns them."""
    texts = [f"{a} the {b}" for a, b in [("bad", "dull"), ("good", "fine")] * 24]
    texts += ["good plot", "bad story"] * 4 + ["good ???", "bad it"] * 4
    labels, held = [int("good" in text) for text in texts], {}
    for method in ("standard", "auto"):
        model, tokenizer = untrained(hidden_dropout_prob=0, attention_probs_dropout_prob=0)
        keys = {"threat": Typos(1), "tokenizer": tokenizer}
        fit(model, (texts, labels), method=method, epochs=15, batch_size=8, validation=0, **keys)
        held[method] = evaluate(model, (texts[:2], labels[:2]), **keys).robust.correct
    assert held["standard"] < held["auto"] == 2


def test_a_trainer_trains_against_words(tmp_path):
    (model, tokenizer), seen = untrained(), set()
    table = model.get_input_embeddings()
    table.register_forward_pre_hook(lambda _, ids: seen.update(ids[0].flatten().tolist()))
    trainer = trainer_of(
        RobustTrainer, model, tokenizer, tmp_path, method=PGDAT(Typos(2)), eps_warmup=0.5
    )
    trainer.train()
    assert tokenizer.unk_token_id in seen and not same_weights(model, untrained()[0])


def test_fdcr_compares_each_token_with_its_counterpart():
    def batch(*tokens):
        ids = torch.tensor([tokens])
        return Batch(ids[..., None].float(), torch.zeros(1), ids > 0, axes="TC", tokens=ids)

    places = counterparts(batch(1, 2, 3, 4, 5, 6, 0, 0), batch(1, 7, 8, 9, 3, 10, 6, 0))
    assert places.tolist() == [[0, 1, 4, 5, 5, 6, 0, 0]]


def evaluations(run):
    return json.loads((run / "results.json").read_text("utf-8"))["evaluations"]


@pytest.mark.slow
def test_a_run_trains_against_a_table_and_its_export_is_audited(toughen, tmp_path):
    (source := tmp_path / "words.json").write_text(json.dumps(SUBSTITUTES))
    data, run = write_reviews(tmp_path / "data"), tmp_path / "run"
    model = save_model(tmp_path / "model", *untrained())
    threat = ["threat=synonyms", f"threat.source={source}", "threat.eps=2"]
    keys = [f"data.path={data}", f"model={model}", "train.epochs=2", "eval.threats=[typos]"]
    toughen("run", "text/table", *keys, *threat, "--out", run)
    first, second = evaluations(run)
    assert [e["threat"]["name"] for e in (first, second)] == ["synonyms", "typos"]
    page = (run / "report.html").read_text("utf-8")
    assert all("<ins>" in page.partition(f"<h2>{t}</h2>")[2] for t in ("Synonyms", "Typos"))
    rows = table((run / "samples.csv").read_text("utf-8"))
    assert sum(int(row["editable"]) for row in rows) == first["editable"]
    texts = [text for text, _ in reviews(24, seed=1)]
    again = evaluate(load(run), (texts, numbered(24, seed=1)[1]), synonyms(2))
    assert again.robust.correct == first["robust"]["correct"]

    toughen("export", run, "--format", "onnx", "--out", tmp_path / "out")
    toughen("audit", tmp_path / "out", data / "test.csv", *threat, "--out", tmp_path / "audit")
    assert evaluations(tmp_path / "audit")[0]["robust"] == first["robust"]

    source.write_text(json.dumps({"good": ["fine"]}))
    assert "changed" in toughen("run", "text/table", *keys, *threat, "--out", run, code=2).stderr
    source.unlink()
    assert len(table(toughen("predict", run, data / "test.csv").stdout)) == 24


@pytest.mark.slow
def test_an_audit_reports_words_first(toughen, tmp_path, estimator, monkeypatch):
    data = write_reviews(tmp_path / "data") / "test.csv"
    joblib.dump(estimator, tmp_path / "model.joblib")
    model = save_model(tmp_path / "model", *untrained(id2label={0: "neg", 1: "pos"}))

    def threats(model, name):
        toughen("audit", model, data, "eval.limit=4", "eval.eps=[]", "--out", tmp_path / name)
        return [evaluation["threat"]["name"] for evaluation in evaluations(tmp_path / name)]

    assert threats(model, "offline") == ["typos", "linf"]
    assert "wordnet.princeton.edu" in (tmp_path / "offline" / "report.html").read_text("utf-8")
    monkeypatch.setenv("WNSEARCHDIR", str(write_wordnet(tmp_path / "wordnet")))
    assert threats(model, "online") == ["synonyms", "typos", "linf"]
    assert threats(tmp_path / "model.joblib", "box") == ["synonyms", "typos"]
    assert "black-box" in [w["code"] for w in evaluations(tmp_path / "box")[0]["warnings"]]
