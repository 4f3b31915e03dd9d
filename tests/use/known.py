"""Tiny models whose truth is known, for the measure of use.

In their dialogs a turn's verb decides the reply. Its place is as easy to read, and does not.
`PYTHONPATH=.:tests python -m use.known 10` prints the rates of docs/use.md.
"""

import random
import sys
from collections import Counter
from itertools import product

import numpy as np
import torch
import transformers as hf

from trainables.data.records import Example, dialog_of
from trainables.models import scratch
from trainables.models.dialog_model import DialogModel
from trainables.models.likelihood import token_losses
from trainables.models.shapes import Shape, Words
from trainables.models.text.responses import Responses
from trainables.training.batches import at_random
from trainables.training.device import accelerator
from trainables.use.material import material_of
from trainables.use.measure import measured

PROPERTIES = {
    "verb": {"book": ["book", "reserve"], "cancel": ["cancel", "drop"]},
    "place": {"town": ["town", "city"], "sea": ["sea", "coast"]},
}
FILLERS = "the a my our now today please quickly room table seat trip".split()  # noqa: SIM905
REPLIES = {
    "book": ["well it is yours", "sure thing"],
    "cancel": ["well that is gone", "what a pity"],
}


def dialogs(draw, count):
    """One reply in seven is of the other verb."""
    for _ in range(count):
        labels = {name: draw.choice(list(classes)) for name, classes in PROPERTIES.items()}
        words = [draw.choice(PROPERTIES[name][label]) for name, label in labels.items()]
        words += draw.choices(FILLERS, k=draw.randrange(3, 6))
        draw.shuffle(words)
        verb = labels["verb"] if draw.random() < 0.7 else draw.choice(list(REPLIES))
        yield " ".join(words), draw.choice(REPLIES[verb]), labels


def trained(kind, seed):
    torch.manual_seed(seed)
    corpus = [(turn, reply) for turn, reply, _ in dialogs(random.Random(seed), 1280)]
    tokenizer = scratch.learn_vocabulary((t for turns in corpus for t in turns), 100, Words())
    if kind == "causal":
        sizes = {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 64}
        ends = dict.fromkeys(("bos_token_id", "eos_token_id"), tokenizer.eos_token_id)
        config = hf.GPT2Config(vocab_size=len(tokenizer), **sizes, **ends)
        model = DialogModel(hf.GPT2LMHeadModel(config).eval(), tokenizer)
    else:
        sizes = {"width": 32, "layers": 1, "heads": 2, "feed_forward": 32, "embedding": 16}
        model = scratch.build(Shape(architecture=kind, **sizes), tokenizer, 0.0)
    model.network.eval()
    responses = Responses(model, map(dialog_of, corpus))
    adam, order = torch.optim.Adam(model.network.parameters(), 5e-3), np.random.default_rng(seed)
    for batch in (batch for _ in range(6) for batch in at_random(len(responses), 64, order)):
        token_losses(model.network, responses.batch(batch)).mean().backward()
        adam.step()
        adam.zero_grad()
    return model


def use_of(model, name, seed, count=500):
    """The measure for one property, on new dialogs."""
    drawn = dialogs(random.Random(f"test {seed}"), count)
    examples = [
        Example(dialog_of([turn]), labels[name], reply=reply) for turn, reply, labels in drawn
    ]
    material = material_of({"train": examples}, None, None)
    return measured(model, material, accelerator("fp32"))


def verdicts(kind, runs, samples=1):
    """For each property, over so many models, each of which is asked on so many samples."""
    found = {name: Counter() for name in PROPERTIES}
    for seed in range(runs):
        model = trained(kind, seed)
        for name, sample in product(PROPERTIES, range(samples)):
            found[name][use_of(model, name, (seed, sample))["verdict"]] += 1
    return found


if __name__ == "__main__":
    torch.set_num_threads(1)
    for kind in ("causal", "transformer", "rnn-attn"):
        print(kind, verdicts(kind, int(sys.argv[1]), samples=5), flush=True)
