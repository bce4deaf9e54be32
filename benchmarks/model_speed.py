"""Whole models, stock and after `swap_linears`: `python -m benchmarks.model_speed [NAME ...]`.

It downloads them from the Hugging Face hub, 900 MB in all.
"""

import copy
import ctypes
import itertools
import multiprocessing
import sys
import warnings
from functools import partial
from pathlib import Path

import torch
import transformers
from torch.nn import Module

import dynops
from benchmarks.figures import rank, state
from benchmarks.timing import Contender, race
from benchmarks.trial import sized

DECODERS = {"SmolLM2": "HuggingFaceTB/SmolLM2-135M", "GPT-2": "openai-community/gpt2"}
MODELS = DECODERS | {"MiniLM": "sentence-transformers/all-MiniLM-L6-v2"}
DTYPES = sized(("float32", "float16", "bfloat16"), ("float32",))
WAYS = {"stock": None, "swapped": False, "frozen": True}
PROMPT, GREEDY_TOKENS, SENTENCES = sized((64, 32, (16, 32)), (4, 2, (2, 4)))
TEXT = "The speed of a program is the speed of its slowest part, which is seldom the one that "


def load(name: str, dtype: str) -> Module:
    """In the process's own memory, so that no figure depends on how a file is mapped."""
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    kind = transformers.AutoModelForCausalLM if name in DECODERS else transformers.AutoModel
    model = kind.from_pretrained(MODELS[name], dtype=getattr(torch, dtype)).eval()
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()
    return model


def prepared(model: Module, way: str) -> Module:
    return model if WAYS[way] is None else dynops.nn.swap_linears(model, frozen=WAYS[way])


def tokens_for(name: str) -> torch.Tensor:
    tokens = transformers.AutoTokenizer.from_pretrained(MODELS[name])(TEXT * 27)["input_ids"]
    shape = torch.Size((1, PROMPT) if name in DECODERS else SENTENCES)
    return torch.tensor((2 * tokens)[: shape.numel()]).view(shape)


def whole_input(model: Module, tokens: torch.Tensor) -> Contender:
    options = {"logits_to_keep": 1} if model.can_generate() else {}
    return partial(model, tokens, **options)


def next_token(model: Module, tokens: torch.Tensor) -> Contender:
    cache = model(tokens, logits_to_keep=1).past_key_values
    warnings.filterwarnings("ignore", "`past_key_values`")  # older releases have no other name

    def step() -> None:
        model(tokens[:, -1:], past_key_values=cache)
        cache.crop(-1)

    return step


def greedy(model: Module, tokens: torch.Tensor, count: int) -> list[int]:
    return model.generate(tokens, max_new_tokens=count, do_sample=False)[0].tolist()


def peak_megabytes(name: str, dtype: str, way: str) -> float:
    """Of a new process, from when the model is loaded, through the swap and a short job."""
    model, tokens = load(name, dtype), tokens_for(name)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    model = prepared(model, way)
    with torch.inference_mode():
        greedy(model, tokens, 4) if name in DECODERS else model(tokens)
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000


def measure(name: str, dtype: str) -> None:
    stock, tokens = load(name, dtype), tokens_for(name)
    models = {way: prepared(copy.deepcopy(stock), way) for way in WAYS}
    jobs = {"a prompt": whole_input}
    with torch.inference_mode():
        if name in DECODERS:
            jobs = {"a token": next_token, "a prompt": whole_input}
            texts = (greedy(model, tokens, GREEDY_TOKENS) for model in models.values())
            if dtype == "float32" and len({*map(tuple, texts)}) > 1:
                raise SystemExit(f"{name}: the greedy tokens differ")
        for title, job in jobs.items():
            seconds = race({way: job(model, tokens) for way, model in models.items()})
            for way in ("swapped", "frozen"):
                pair = {"dynops": seconds[way], "PyTorch": seconds["stock"]}
                rank("jobs", f"Transformers in {dtype}, {title}", f"{name}, {dtype}, {way}", pair)


def main(names: list[str]) -> None:
    for name, dtype in itertools.product(names, DTYPES):
        measure(name, dtype)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        peaks = pool.starmap(peak_megabytes, [(names[0], "float16", way) for way in WAYS], 1)
    shown = ", ".join(f"{peak:.0f}" for peak in peaks)
    state("limits", f"Peak of {names[0]} in float16: {', '.join(WAYS)}", f"{shown} MB")


if __name__ == "__main__":
    main(sys.argv[1:] or sized(list(MODELS), ["MiniLM"]))
