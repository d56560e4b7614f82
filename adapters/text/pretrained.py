"""Any sequence classifier of transformers, with no code for one architecture."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from toughen.core import DeclaredHead, ToughenError

from ..shared.networks.hub import BUILDING, fetching, from_settings, load_pretrained, plain, quiet
from .encoder import Encoder
from .models import TextModel

CLASSIFIER = transformers.AutoModelForSequenceClassification
NO_LIMIT = 100_000
PROBLEMS = {
    "classes": "single_label_classification",
    "numbers": "regression",
    "sets": "multi_label_classification",
}
OTHER_MODEL = (
    "Set model.name to lstm, to a text classifier's name on the Hugging Face hub, or to a folder "
    "that holds one."
)


class Transformer(TextModel):
    """Wraps a network that someone else has built, and leaves it as it is."""

    def __init__(self, network: Any, encoder: Encoder) -> None:
        super().__init__(encoder)
        if network.config.is_encoder_decoder:
            # It reads its tokens twice, so it has no one set of embeddings, and is only queried.
            vars(self)["embed"] = None
        if encoder.size > (rows := len(network.get_input_embeddings().weight)):
            raise ToughenError(
                f"The tokenizer has {encoder.size:,} tokens and the model {rows:,}; use the "
                "model's own tokenizer."
            )
        self.network, self.training = network, network.training

    def embed(self, ids: Tensor) -> Tensor:
        return self.network.get_input_embeddings()(ids)

    def score(self, x: Tensor, mask: Tensor, extras: Mapping[str, Tensor]) -> Tensor:
        config = self.network.config
        with ExitStack() as stack:
            if getattr(config, "pad_token_id", None) is None:
                config.pad_token_id = self.encoder.pad
                stack.callback(setattr, config, "pad_token_id", None)
            if config.is_encoder_decoder:
                ids = x.long().masked_fill(~mask, config.pad_token_id)
                return self.network(input_ids=ids, attention_mask=mask.long()).logits
            ids = x
            if x.is_floating_point():
                # Unlike inputs_embeds, stand-in ids still tell a model where its padding starts.
                ids = torch.full_like(mask, int(config.pad_token_id == 0), dtype=torch.long)
                table = self.network.get_input_embeddings()
                stack.enter_context(table.register_forward_hook(partial(_in_place_of, x, table)))
            output = self.network(
                input_ids=ids.masked_fill(~mask, config.pad_token_id),
                attention_mask=mask.long(),
                output_hidden_states=True,
                return_dict=True,
                **extras,
            )
        if getattr(output, "logits", None) is None:
            raise ToughenError(
                f"A {type(self.network).__name__} gives no logits; load it with "
                "AutoModelForSequenceClassification."
            )
        if output.hidden_states:  # A network that was unpickled records none.
            self.hidden(output.hidden_states[-1][:, : mask.shape[1]], mask)
        return output.logits

    def checked(self) -> "Transformer":
        """Refuses a network that takes more from its ids than their embeddings."""
        if self.network.config.is_encoder_decoder:
            return self
        ids = torch.tensor([self.encoder.tokenizer.encode("a small test").ids])
        ids, modes = ids.to(self.network.device), {m: m.training for m in self.modules()}
        with torch.no_grad():
            theirs, ours = self.eval()(ids), self(self.embed(ids))
        for module, mode in modes.items():
            module.training = mode
        if theirs.ndim != 2 or not torch.allclose(theirs, ours, atol=1e-3, equal_nan=True):
            raise ToughenError(
                f"A {type(self.network).__name__} doesn't classify a text from its embeddings "
                "alone; choose another AutoModelForSequenceClassification."
            )
        return self


class Pretrained(Transformer):
    """The model that `model.name` gives, by its name on the hub or its folder.

    Args:
        dropout: In place of every dropout rate of the model's own.
    """

    def __init__(
        self,
        tokenizer: Mapping[str, Any],
        network: Mapping[str, Any],
        *,
        dropout: float | None = None,
        classes: int | None = None,
    ) -> None:
        settings, names = plain(network["config"]), network.get("names")
        if classes not in (None, len(settings["id2label"])):  # `model.weights` has another head.
            settings |= {"id2label": None, "label2id": None, "num_labels": classes}
            names = None
        if dropout is not None:
            if not 0 <= dropout < 1:
                raise ToughenError(f"dropout must be from 0 to below 1, not {dropout}.")
            rates = [k for k, v in settings.items() if "drop" in k and isinstance(v, float)]
            settings |= dict.fromkeys((key for key in rates if "layerdrop" not in key), dropout)
        super().__init__(from_settings(CLASSIFIER, settings), Encoder(**tokenizer))
        self.source, self.untrained = network["source"], network["misfit"]
        self.class_names = names

    def initialise(self) -> None:
        if not load_pretrained(self.network, self.source, OTHER_MODEL) and not self.untrained:
            self.untrained = f"{self.source} has no trained head for these classes."
        self.checked()

    def save_hf(self, folder: Path) -> nn.Module:
        """Write a folder for `from_pretrained`, and return the model that it gives back."""
        encoder, types = self.encoder, ["token_type_ids"] if self.encoder.typed else []
        with quiet():
            self.network.save_pretrained(folder)
            loaded = CLASSIFIER.from_pretrained(folder)
        (folder / "tokenizer.json").write_text(encoder.definition, "utf-8")
        settings = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_max_length": encoder.limit,
            "model_input_names": ["input_ids", *types, "attention_mask"],
            "truncation_side": encoder.side,
            "pad_token": encoder.tokenizer.id_to_token(encoder.pad),
            **encoder.roles,
        }
        (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=1), "utf-8")
        return Transformer(loaded, encoder)


def fetch_encoder(source: str, limit: int, remedy: str = OTHER_MODEL) -> Encoder:
    with fetching(source, remedy):
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    encoder = Encoder.of(tokenizer, limit)
    # Given a folder with no vocabulary, transformers makes a tokenizer that knows no word.
    if encoder.size <= len(encoder.special) + 1:
        raise ToughenError(f"{source} has no tokenizer; save it there with save_pretrained.")
    return encoder


def fetch_config(source: str) -> tuple[Any, int]:
    """A model's configuration, and the most tokens that it can take."""
    with fetching(source, OTHER_MODEL), torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        if DeclaredHead.of({"architectures": config.architectures}).purpose:
            # The names of a tagger's outputs, for one, aren't those of classes of whole texts.
            config.id2label = {n: f"LABEL_{n}" for n in range(config.num_labels)}
        return config, most_tokens(CLASSIFIER.from_config(config, **BUILDING))


def described(
    config: Any, classes: Sequence[str], encoder: Encoder, kind: str = "classes"
) -> dict[str, Any]:
    """A configuration for these classes, as JSON values."""
    settings = plain(json.loads(config.to_json_string(use_diff=False)))
    if settings.get("pad_token_id") is None:
        settings["pad_token_id"] = encoder.pad
    return settings | {
        "id2label": {str(number): name for number, name in enumerate(classes)},
        "label2id": {name: number for number, name in enumerate(classes)},
        "problem_type": PROBLEMS[kind] if len(classes) > 1 or kind != "classes" else None,
        "use_cache": False,
    }


def most_tokens(network: Any) -> int:
    """RoBERTa and its like count positions from after the index of their padding."""
    most = getattr(network.config, "max_position_embeddings", None) or -1
    for table in network.modules():
        positions = isinstance(table, nn.Embedding) and table is not network.get_input_embeddings()
        if positions and table.num_embeddings == most and table.padding_idx is not None:
            return int(most - table.padding_idx - 1)
    return most if most > 0 else NO_LIMIT


def _in_place_of(x: Tensor, table: nn.Module, caller: nn.Module, _: Any, rows: Tensor) -> Tensor:
    """`x` for the embeddings, but for any padding that the model has added, as Longformer does."""
    if caller is not table:  # The replicas of DataParallel share their hooks.
        return rows
    return torch.cat([x.to(rows.dtype), rows[:, x.shape[1] :]], 1)
