"""The whole command on long dialogs and on many turns, and the speed of encoding."""

import subprocess
import sys
import time
from contextlib import suppress
from itertools import product
from pathlib import Path
from string import ascii_lowercase

import huggingface_hub as hub
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import transformers as hf

from benchmarks import material, question
from benchmarks.measure import Setup, peak, rate_of
from trainables.jobs import Features, Pretrained
from trainables.models import dialog_model, scratch
from trainables.stages import encode

WORDS = list(map("".join, product(ascii_lowercase[:17], repeat=3)))
CHAT = "{% for m in messages %}{{ m.role }} {{ m.content }}</s>{% endfor %}"


def generated(file: Path, turns: int, length: int) -> Path:
    """A row for each turn of 12 words. Its label says which of three words it has most often."""
    draw = np.random.default_rng(0)
    numbers = (draw.zipf(1.1, (turns, 12)) - 1) % len(WORDS)
    counts = (numbers[:, :, None] == [3, 4, 5]).sum(1) + draw.random((turns, 3))
    columns = {
        "dialog_id": [f"d{n // length}" for n in range(turns)],
        "speaker": ["user", "assistant"] * (turns // 2),
        "text": [" ".join(map(WORDS.__getitem__, row)) for row in numbers.tolist()],
        "label": np.array(list("abc"))[counts.argmax(1)],
    }
    pq.write_table(pa.table(columns), file)
    return file


def tiny_model(folder: Path, positions: int = 4096, width: int = 32, chat: bool = False) -> Path:
    tokenizer = scratch.learn_vocabulary([" ".join([*WORDS, "user assistant"])] * 2, 10_000)
    tokenizer.chat_template = CHAT if chat else None
    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_attention_heads": 1}
    config = hf.LlamaConfig(
        vocab_size=len(tokenizer),
        num_hidden_layers=2,
        max_position_embeddings=positions,
        eos_token_id=tokenizer.eos_token_id,
        **sizes,
    )
    torch.manual_seed(0)
    for part in (hf.LlamaForCausalLM(config), tokenizer):
        part.save_pretrained(folder)
    return folder


def asked(title: str, setup: Setup, model: Path, file: Path, *flags: str) -> Path:
    """Prints the command's time, and the most memory that one of its processes held unmapped."""
    out, most, started = setup.scratch / f"out-{time.monotonic_ns()}", 0, time.perf_counter()
    command = [sys.executable, "-c", "from sweeper.cli import main; main()", "--out", str(out)]
    command += ["--model", str(model), "--task", str(file), *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as running:
        while running.poll() is None:
            with suppress(psutil.Error):
                driver = psutil.Process(running.pid)
                held = (each.memory_info() for each in (driver, *driver.children(recursive=True)))
                most = max(most, *(memory.rss - memory.shared for memory in held))
            time.sleep(0.2)
    if running.returncode:
        raise SystemExit(running.returncode)
    print(f"{title}: {time.perf_counter() - started:.0f} s, {most / 1e9:.2f} GB", flush=True)
    return out


def long_dialogs(setup: Setup) -> None:
    turns = 200 if setup.tiny else 20_000
    files = {n: generated(setup.scratch / f"{n}.parquet", turns, n) for n in (10, turns // 100)}
    for chat in (False,) if setup.tiny else (False, True):
        model = tiny_model(setup.scratch / f"tiny-{chat}", chat=chat)
        for length, file in list(files.items())[: 1 if setup.tiny else 2]:
            title = (
                f"{turns:,} turns in dialogs of {length}, as {'a chat' if chat else 'plain text'}"
            )
            asked(title, setup, model, file, "--inline")


def many_turns(setup: Setup) -> None:
    model = tiny_model(setup.scratch / "tiny")
    for turns in (100_000, 1_000_000):
        file = generated(setup.scratch / f"{turns}.parquet", turns, 10)
        asked(f"{turns:,} turns in dialogs of 10", setup, model, file)


def workers(setup: Setup) -> None:
    """An encoding lasts from its first chunk's start to its last chunk's end."""
    model = tiny_model(setup.scratch / "wide", width=512)
    file = generated(setup.scratch / "workers.parquet", 40_000, 10)
    for count in ("1", "2"):
        flags = "--workers", count, "--set", "representations=[states:last]"
        out = asked(f"With --workers {count}", setup, model, file, *flags)
        entries = list((out / "store/encode").iterdir())
        start = min((entry / "spans.npy").stat().st_mtime for entry in entries)
        end = max((entry / "result.json").stat().st_mtime for entry in entries)
        print(f"  of which encoding took {end - start:.0f} s")


def encoding(setup: Setup) -> None:
    """Both poolings of every layer, from the texts to the files. Padding counts as work."""
    folder = (
        material.tiny_llama(setup)
        if setup.tiny
        else hub.snapshot_download(
            question.SMOLLM, allow_patterns=["*.json", "*.txt", "*.safetensors"]
        )
    )
    model = dialog_model.load(Path(folder), plain=True)
    task = material.task(setup, "dailydialog-act", 400, 1, 1)
    dialogs = [example.dialog for example in task["train"]]
    depths = [f"layer-{n}" for n in range(model.network.config.num_hidden_layers)]
    first = Features(
        model=Pretrained(identity="", path=""),
        representation="",
        history=True,
        precision=setup.precision,
    )
    names = [name + pooling for name in (*depths, "states") for pooling in ("", ":last")]
    folders = {setup.scratch / f"encoded-{n}": first.but(representation=n) for n in names}
    for each in folders:
        each.mkdir()
    rate = rate_of(lambda: encode.write(model, encode.sources_of(model, dialogs, first), folders))
    best = peak(setup.precision)
    print(
        f"Encoding computes at {rate / best:.0%} of {best / 1e9:.0f} GFLOP/s in {setup.precision}"
    )
