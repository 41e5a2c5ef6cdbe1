"""Finds a model's files. Run as a program, it downloads them: a process can be stopped midway."""

import sys
from contextlib import suppress
from pathlib import Path

TOKENIZER, POOLING = "tokenizer.json", "1_Pooling/config.json"
# In order of preference: weights of one byte are quicker, and a quarter of the size.
WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")


def weights_in(folder: Path) -> Path | None:
    """None unless the folder holds a whole model."""
    present = (folder / name for name in WEIGHTS if (folder / name).is_file())
    return next(present, None) if (folder / TOKENIZER).is_file() else None


def local_folder(model: str) -> Path | None:
    """The folder that is named, or the hub's cached copy. It never uses the network."""
    if (folder := Path(model).expanduser()).is_dir() or model.startswith(("/", ".", "~")):
        return folder.absolute()
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(model, TOKENIZER)
    if isinstance(cached, str) and weights_in(Path(cached).parent):
        return Path(cached).parent
    return None


def download(model: str) -> None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    hf_hub_download(model, TOKENIZER)
    with suppress(EntryNotFoundError):
        hf_hub_download(model, POOLING)
    for name in WEIGHTS:  # Last, since their presence marks the copy as whole.
        with suppress(EntryNotFoundError):
            hf_hub_download(model, name)
            return
    raise FileNotFoundError(f"the hub gave none of {', '.join(WEIGHTS)}")


if __name__ == "__main__":
    try:
        download(sys.argv[1])
    except Exception as error:
        print(" ".join(str(error).split()))
        sys.exit(1)
