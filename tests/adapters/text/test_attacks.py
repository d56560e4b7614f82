import copy
import itertools

import datasets
import pytest
import torch
from torch import nn

from corpora import FAMILIES, numbered, plain_logits, tokenizer_of, untrained
from helpers import codes, same_weights
from toughen.adapters.text.adoption import adopt
from toughen.core import L2, LInf, ToughenError, WordSwaps, evaluate

TEXTS = numbered(24)[0]


class Bag(nn.Module):
    """Linear in the embeddings, so that its worst cases are known."""

    def __init__(self, tokenizer):
        super().__init__()
        self.table, self.head = nn.Embedding(len(tokenizer), 8), nn.Linear(8, 2, bias=False)

    def embed(self, ids):
        return self.table(ids)

    def forward(self, x, mask):
        return self.head((x * mask[..., None]).sum(1))


@pytest.fixture
def bag():
    """The model, its tokenizer, and texts with its own answers as their labels."""
    tokenizer = tokenizer_of("bert")
    model = Bag(tokenizer).requires_grad_(False)
    sums = torch.stack(
        [model.embed(torch.tensor(ids)).sum(0) for ids in tokenizer(TEXTS).input_ids]
    )
    model.table.weight[tokenizer.cls_token_id] -= sums.mean(0)
    return model, tokenizer, (TEXTS, model.head(sums - sums.mean(0)).argmax(1).tolist())


def own_answers(model, tokenizer):
    """Moves the boundary into the midst of the texts, and labels them by it."""
    scores = plain_logits(model, tokenizer, TEXTS)
    head = [module for module in model.modules() if isinstance(module, nn.Linear)][-1]
    head.bias = nn.Parameter((0 if head.bias is None else head.bias.data) - scores.mean(0))
    return TEXTS, plain_logits(model, tokenizer, TEXTS).argmax(1).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["pgd", "fast", "auto"])
@pytest.mark.parametrize(
    "threat",
    [LInf(0.1), L2(0.08), LInf(0.1, relative=False), L2(0.25, relative=False)],
    ids=["linf", "l2", "linf-absolute", "l2-absolute"],
)
@pytest.mark.usefixtures("brief_square")
def test_each_token_has_its_own_budget_and_special_ones_have_none(bag, suite, threat):
    model, tokenizer, (texts, labels) = bag
    result = evaluate(
        model, (texts, labels), threat, suite=suite, tokenizer=tokenizer, keep_adversarial=True
    )
    slope, expected = model.head.weight[1] - model.head.weight[0], []
    for row, ids in enumerate(tokenizer(texts).input_ids):
        x = model.embed(torch.tensor(ids))
        sizes = x.norm(dim=1) / (8**0.5 if isinstance(threat, LInf) else 1)
        budgets = threat.eps * (sizes if threat.relative is None else torch.ones(len(x)))
        budgets[[0, -1]] = 0
        order = (torch.inf, 1) if isinstance(threat, LInf) else (2, 2)
        moved = (result.adversarial[row, : len(x)] - x).norm(order[0], dim=1)
        assert (moved <= budgets * 1.0001).all()
        expected.append(bool((x.sum(0) @ slope).abs() > budgets.sum() * slope.norm(order[1])))
    assert result.survived.tolist() == expected and 3 < sum(expected) < 21


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_any_architecture_is_attacked_and_left_as_it_was(family):
    model, tokenizer = untrained(family)
    data, before = own_answers(model, tokenizer), copy.deepcopy(model)
    for threat in (LInf(0.3), WordSwaps(2)):
        result = evaluate(model, data, threat, tokenizer=tokenizer)
        assert result.clean.correct == 24 > result.robust.correct and result.trusted
    assert same_weights(model, before) and model.config == before.config
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())


@pytest.mark.slow
@pytest.mark.parametrize("threat", [LInf(0.03), L2(0.03)], ids=["linf", "l2"])
def test_scaling_the_tables_changes_no_verdict(threat):
    model, tokenizer = untrained()
    data, scaled = own_answers(model, tokenizer), copy.deepcopy(model)
    for table in (module for module in scaled.modules() if isinstance(module, nn.Embedding)):
        table.weight.data *= 64
    plain, large = (evaluate(m, data, threat, tokenizer=tokenizer) for m in (model, scaled))
    assert plain.survived.equal(large.survived) and 3 < plain.robust.correct < 21
    absolute = type(threat)(threat.eps, relative=False)
    plain, large = (evaluate(m, data, absolute, tokenizer=tokenizer) for m in (model, scaled))
    assert large.robust.correct > plain.robust.correct


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_extra_padding_changes_no_verdict(family):
    model, tokenizer = untrained(family)
    texts, labels = own_answers(model, tokenizer)
    expected = evaluate(model, (texts, labels), LInf(0.03), tokenizer=tokenizer)
    assert 0 < expected.robust.correct < 24
    longer = ([*texts, "the film " * 13], [*labels, 0])
    beside = evaluate(model, longer, LInf(0.03), tokenizer=tokenizer)
    assert beside.survived[:24].equal(expected.survived)
    padder = copy.deepcopy(tokenizer)
    padder.pad_token = padder.pad_token or padder.eos_token
    for side in ("left", "right"):
        padded = padder(texts, padding="max_length", max_length=28, padding_side=side)
        result = evaluate(model, {**padded, "label": labels}, LInf(0.03), tokenizer=tokenizer)
        assert result.survived.equal(expected.survived)


@pytest.mark.slow
def test_data_in_every_usual_form_gives_one_result():
    model, tokenizer = untrained(id2label={0: "neg", 1: "pos"})
    texts, labels = own_answers(model, tokenizer)
    dataset = datasets.Dataset.from_dict({"sentence": texts, "label": labels})
    forms = [
        (texts, labels),
        list(zip(texts, labels, strict=True)),
        (texts, [model.config.id2label[y] for y in labels]),
        dataset,
        dataset.to_pandas(),
        dataset.map(lambda row: tokenizer(row["sentence"])).with_format("torch"),
    ]
    first, *others = (evaluate(model, data, WordSwaps(1), tokenizer=tokenizer) for data in forms)
    assert all(result.survived.equal(first.survived) for result in others)
    for data, message in (
        ((texts, [-1] * 24), "dev split"),
        ((texts, labels[1:]), "24 of texts, 23 of labels"),
        (datasets.DatasetDict(train=dataset), "pass one of them"),
    ):
        with pytest.raises(ToughenError, match=message):
            evaluate(model, data, LInf(0.05), tokenizer=tokenizer)
    with pytest.raises(ToughenError, match="tokenizer="):
        evaluate(model, dataset, LInf(0.05))


def test_word_swaps_find_a_linear_model_s_worst_case(bag):
    model, tokenizer, (texts, _) = bag
    words = [n for word, n in tokenizer.get_vocab().items() if word.isalpha()]
    pull = model.table.weight @ (model.head.weight[1] - model.head.weight[0])
    # Far from the boundary, so that a text needs several swaps.
    lean = 2.5 * pull[words].std()
    model.table.weight[tokenizer.cls_token_id] += lean * torch.linalg.pinv(model.head.weight)[:, 1]
    pull = model.table.weight @ (model.head.weight[1] - model.head.weight[0])
    fewest = []
    for ids in tokenizer(texts).input_ids:
        gains = sorted(
            (float(pull[n] - pull[words].min()) for n in ids if n in words), reverse=True
        )
        left = [float(pull[ids].sum()) - total for total in itertools.accumulate([0, *gains[:3]])]
        fewest.append(next((k for k, margin in enumerate(left) if margin < 0), torch.inf))
    result = evaluate(model, (texts, [1] * 24), WordSwaps(3), tokenizer=tokenizer)
    assert result.breaking_eps.tolist() == fewest and len(set(fewest)) > 2


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_swapped_sentences_are_real_and_fool_plain_transformers(family):
    model, tokenizer = untrained(family)
    texts, labels = own_answers(model, tokenizer)
    result = evaluate(
        model, (texts, labels), WordSwaps(2), tokenizer=tokenizer, keep_adversarial=True
    )
    answers = plain_logits(model, tokenizer, result.sentences).argmax(1)
    assert answers.equal(result.attacked) and not result.survived.all()
    for old, new in zip(texts, result.sentences, strict=True):
        assert sum(a != b for a, b in zip(old.split(), new.split(), strict=True)) <= 2


def test_only_whole_words_are_swapped_and_the_rest_stays_as_typed():
    model, tokenizer = untrained()
    _, samples = adopt(model, (["The  films, GOOD plot"], [0]), tokenizer)
    ids = samples.batch(torch.arange(1)).x
    assert tokenizer.convert_ids_to_tokens(ids[samples.lexicon.swappable(ids)]) == [
        "the",
        "good",
        "plot",
    ]
    ids[0, 1], ids[0, 5] = tokenizer.convert_tokens_to_ids(["this", "bad"])
    pieces = samples.lexicon.rewritten(0, ids[0])
    assert "".join(text for text, _ in pieces) == "This  films, BAD plot"
    ids[0, 5] = tokenizer.convert_tokens_to_ids("##ly")
    assert samples.lexicon.rewritten(0, ids[0]) is None


def test_swaps_against_a_masked_gradient_are_not_trusted(bag):
    model, tokenizer, data = bag
    model.register_forward_pre_hook(lambda _, inputs: ((inputs[0] * 50).round() / 50, *inputs[1:]))
    result = evaluate(model, data, WordSwaps(1), tokenizer=tokenizer)
    assert "unguided-swaps" in codes(result) and not result.trusted


def test_texts_with_no_word_to_swap_put_the_figure_in_doubt(bag):
    model, tokenizer, data = bag
    assert "nothing-to-swap" not in codes(evaluate(model, data, WordSwaps(1), tokenizer=tokenizer))
    texts = ["goods films", "bads plots", "weakly", "greatly"] * 2
    result = evaluate(model, (texts, [0] * 4 + [1] * 4), WordSwaps(1), tokenizer=tokenizer)
    assert result.robust.correct == result.clean.correct == 4
    assert "nothing-to-swap" in codes(result)


def test_a_model_that_ignores_its_mask_is_named(bag):
    model, tokenizer, data = bag
    assert "padding-dependent" not in codes(evaluate(model, data, LInf(0.1), tokenizer=tokenizer))
    model.forward = lambda x, mask: model.head(x.mean(1))
    assert "padding-dependent" in codes(evaluate(model, data, LInf(0.1), tokenizer=tokenizer))


def test_a_model_that_pads_by_itself_is_attacked():
    model, tokenizer = untrained("longformer", attention_window=8, pad_token_id=0)
    data = own_answers(model, tokenizer)
    result = evaluate(model, data, LInf(0.5), tokenizer=tokenizer)
    assert result.clean.accuracy == 1 and result.robust.accuracy < 0.5


@pytest.mark.parametrize(
    ("ids", "cause"), [([5] * 40, "truncation=True"), ([5, 900], "tokenizer that made them")]
)
def test_ids_that_the_model_cannot_read_are_refused(ids, cause):
    model, tokenizer = untrained()
    rows = [{"input_ids": [5, 6], "label": 0}, {"input_ids": ids, "label": 1}]
    with pytest.raises(ToughenError, match=f"row 2 .*{cause}"):
        evaluate(model, rows, LInf(0.1), tokenizer=tokenizer)


def test_an_encoder_without_a_head_is_refused():
    model, tokenizer = untrained()
    with pytest.raises(ToughenError, match="gives no logits"):
        evaluate(model.bert, numbered(4), LInf(0.1), tokenizer=tokenizer)
