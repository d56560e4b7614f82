"""What a user of an export would write, in a process that never imports toughen.

Each line of its input is JSON: an export's folder, and a file of inputs. It writes the logits to
`answers` in that folder, and then prints a line.
"""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file


def tensors(folder, described, file):
    if not (folder / "tokenizer.json").exists():
        return load_file(file)
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    rows = tokenizer.encode_batch(json.loads(file.read_text()))
    parts = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {
        name: torch.tensor([getattr(row, parts[name]) for row in rows])
        for name in described["inputs"]
    }


def hf(folder, described, file):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(folder)
    assert list(model.config.id2label.values()) == described["classes"]
    tokenizer, texts = AutoTokenizer.from_pretrained(folder), json.loads(file.read_text())
    return model(**tokenizer(texts, padding=True, truncation=True, return_tensors="pt")).logits


def pt2(folder, described, file):
    inputs = tensors(folder, described, file)
    return torch.export.load(folder / "model.pt2").module()(*inputs.values())


def onnx(folder, described, file):
    import onnxruntime

    inputs = {name: x.numpy() for name, x in tensors(folder, described, file).items()}
    return torch.tensor(onnxruntime.InferenceSession(folder / "model.onnx").run(None, inputs)[0])


if __name__ == "__main__":
    for line in sys.stdin:
        folder, file = map(Path, json.loads(line))
        described = json.loads((folder / "export.json").read_text())
        logits = {"hf": hf, "pt2": pt2, "onnx": onnx}[described["export"]](folder, described, file)
        save_file({"logits": logits.detach()}, folder / "answers")
        assert not any(name.startswith("toughen") for name in sys.modules)
        print("answered", flush=True)
