"""Classes for a model that takes any names, as X-CLIP does: its text tower embeds each once."""

import json
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from flax.traverse_util import unflatten_dict
from jax import Array

from sva_jax.core.classes import as_class_names
from sva_jax.engine.chunks import map_in_chunks
from sva_jax.models.weights.layouts import HEAD_BIAS, HEAD_KERNEL
from sva_jax.models.weights.stored import Weights

_NAMES_AT_ONCE = 64


def as_words(name: str) -> str:
    """What the text tower reads. "ApplyEyeMakeup" and "brush_hair" become plain words."""
    if len(name.split()) == 1:
        pairs = zip(f" {name}", name.replace("_", " "), strict=False)
        name = "".join(" " * (last.islower() and now.isupper()) + now for last, now in pairs)
    return " ".join(name.lower().split())


def with_classes(weights: Weights, names: Sequence[str]) -> Weights:
    """A class that the weights have already keeps its embedding, which may have been trained."""
    names = as_class_names(names)
    texts = [as_words(name) for name in names]
    text, count = Counter(texts).most_common(1)[0]
    if count > 1 or "" in texts:
        fault = "one is blank" if "" in texts else f"{count} are {text!r}"
        raise ValueError(f"This model tells classes apart by their names alone, but {fault}.")
    known = [as_words(name) for name in weights.class_names]
    new = sorted(set(texts) - set(known))
    kernel, bias = weights.tensors[HEAD_KERNEL], weights.tensors[HEAD_BIAS]
    if new:
        kernel, bias = np.hstack([kernel, _embeddings(weights, new).T]), np.pad(bias, (0, len(new)))
    places = {text: place for place, text in enumerate(known + new)}
    order = [places[text] for text in texts]
    head = {HEAD_KERNEL: np.ascontiguousarray(kernel[:, order]), HEAD_BIAS: bias[order]}
    return weights._replace(class_names=names, tensors={**weights.tensors, **head})


def letter_tokenizer(words: int) -> str:
    """For untrained weights: a token for each ASCII character, and the highest at the end."""
    letters = {chr(number): number for number in range(128)}
    ends = {"cls": ["start", words - 2], "sep": ["end", words - 1]}
    return json.dumps({
        "version": "1.0",
        "added_tokens": [],
        "model": {"type": "BPE", "vocab": letters, "merges": [], "unk_token": "?"},
        "post_processor": {"type": "BertProcessing", **ends},
    })  # fmt: skip


def _tokenize(description: str, texts: list[str]) -> list[list[int]]:
    from tokenizers import Tokenizer

    try:
        whole_texts = json.loads(description) | {"padding": None, "truncation": None}
        tokenizer: Any = Tokenizer.from_str(json.dumps(whole_texts))
        if hasattr(tokenizer, "compile"):  # from 1.0 on, which transformers does not yet allow
            tokenizer = tokenizer.compile()
    except Exception as error:  # it raises no narrower class
        raise ValueError(f"Cannot read the model's tokenizer.json: {error}.") from None
    return [list(tokenizer.encode(text).ids) for text in texts]


def _embeddings(weights: Weights, texts: list[str]) -> np.ndarray:
    tower, rows = weights.module().text_tower(), _tokenize(weights.tokenizer or "", texts)
    tokens = np.zeros((len(rows), min(max(map(len, rows)), tower.longest)), np.int32)
    for place, (text, row) in enumerate(zip(texts, rows, strict=True)):
        if len(row) > tower.longest or max(row) >= tower.words:
            raise ValueError(
                f"The model reads up to {tower.longest} tokens, of {tower.words} kinds. "
                f"The class {text[:40]!r} has {len(row)}, up to number {max(row)}."
            )
        tokens[place, : len(row)] = row
    params = unflatten_dict(weights.tensors, sep="/")["frozen"]["text"]
    with jax.ensure_compile_time_eval():
        return np.asarray(_embed(tower, params, tokens))


@partial(jax.jit, static_argnums=0)
def _embed(tower: Any, params: Any, tokens: Array) -> Array:
    with jax.default_matmul_precision("highest"):
        return map_in_chunks(
            lambda row: tower.apply({"params": params}, row[None])[0], tokens, _NAMES_AT_ONCE
        )
