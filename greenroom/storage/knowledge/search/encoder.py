"""A sentence model in ONNX, on the CPU. Everything here blocks, so it is called from threads."""

import hashlib
import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import ArrayLike
from tokenizers import Tokenizer, Truncation

from greenroom.storage.knowledge.search.hub import POOLING, TOKENIZER, weights_in

MOST_TOKENS = 256  # What sentence models are trained on, at most.


class Encoder:
    def __init__(self, folder: Path, weights: Path) -> None:
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        tokenizer.truncation = Truncation(max_length=MOST_TOKENS)
        tokenizer.padding = None
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The caller's thread, so that other cores stay free.
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        pooling = json.loads((folder / POOLING).read_bytes()) if (folder / POOLING).exists() else {}
        self._pools_first_token = bool(pooling.get("pooling_mode_cls_token"))
        # By content, so that a moved folder keeps its vectors and a replaced file does not.
        with weights.open("rb") as file:
            self.name = hashlib.file_digest(file, "sha256").hexdigest()[:16]

    def encode(self, texts: Sequence[str]) -> list[bytes]:
        """Texts of similar length are quickest together, since all are padded to the longest."""
        encoded = [self._tokenizer.encode(text).ids for text in texts]
        ids = np.zeros((len(texts), max(map(len, encoded))), np.int64)
        mask = np.zeros_like(ids)
        for row, tokens in enumerate(encoded):
            ids[row, : len(tokens)], mask[row, : len(tokens)] = tokens, 1
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        inputs = {wanted.name: given[wanted.name] for wanted in self._session.get_inputs()}
        states = self._session.run(None, inputs)[0]
        if states.ndim == 3:
            states = states[:, 0] if self._pools_first_token else (states * mask[..., None]).sum(1)
        return quantized(states)


def load_encoder(folder: Path) -> Encoder:
    if (weights := weights_in(folder)) is None:
        raise FileNotFoundError(f"{folder} needs {TOKENIZER}, and model.onnx or onnx/model.onnx")
    return _shared_encoder(folder, weights, weights.stat().st_mtime_ns)


@lru_cache(maxsize=1)
def _shared_encoder(folder: Path, weights: Path, modified: int) -> Encoder:
    """The runtimes of one process share a model."""
    return Encoder(folder, weights)


def quantized(vectors: ArrayLike) -> list[bytes]:
    """A byte for each dimension. Cosine ignores length, so each vector uses the whole range."""
    matrix = np.asarray(vectors, np.float64)
    if matrix.ndim != 2 or not matrix.size or not np.isfinite(matrix).all():
        raise ValueError("the model's answer is not a list of vectors")
    peaks = np.abs(matrix).max(axis=1, keepdims=True).clip(min=1e-30)
    return [row.tobytes() for row in np.rint(matrix / peaks * 127).astype(np.int8)]
