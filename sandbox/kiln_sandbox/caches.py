"""Folders in the user's home where libraries keep downloaded models and data.

Sandboxed code has another home, so a grant alone would not lead a library to its folder.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kiln_sandbox.paths import is_below


class Cache(NamedTuple):
    variable: str
    folder: str
    contents: str
    signs: str
    """A pattern that matches the error of code that could not reach the cache."""


def caches() -> list[Cache]:
    """List the caches where this process's own libraries would look for them."""
    setting = os.environ.get
    general = setting("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    hugging_face = setting("HF_HOME") or os.path.join(general, "huggingface")
    known = [
        (
            "HF_HUB_CACHE",
            os.path.join(hugging_face, "hub"),
            "Hugging Face models",
            r"huggingface[_.]|LocalEntryNotFound",
        ),
        ("NLTK_DATA", os.path.expanduser("~/nltk_data"), "NLTK's data", r"nltk\.download"),
        ("TORCH_HOME", os.path.join(general, "torch"), "PyTorch's models", r"torch/hub\.py"),
        (
            "TIKTOKEN_CACHE_DIR",
            os.path.join(tempfile.gettempdir(), "data-gym-cache"),
            "tiktoken's encodings",
            r"tiktoken/load\.py",
        ),
    ]
    return [
        Cache(name, os.path.realpath(os.path.expanduser(setting(name) or folder)), *rest)
        for name, folder, *rest in known
    ]


def variables_for(granted: Iterable[str], net: bool) -> Iterator[tuple[str, str]]:
    """Yield the variables that lead libraries to the caches which these paths open."""
    paths = [os.path.realpath(path) for path in granted]
    for cache in caches():
        is_open = is_below(cache.folder, paths) or any(is_below(p, [cache.folder]) for p in paths)
        if is_open and os.path.isdir(cache.folder):
            yield cache.variable, cache.folder
            if cache.variable == "HF_HUB_CACHE" and not net:
                yield "HF_HUB_OFFLINE", "1"  # Or it tries the network for half a minute first.
