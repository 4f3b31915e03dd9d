"""The stage that measures how well a model predicts the test dialogs."""

import math
from collections.abc import Sequence

import numpy as np

from trainables.data.records import turns_of
from trainables.jobs import Score, digest
from trainables.models.budgets import RESPONSES_AT_ONCE
from trainables.models.likelihood import keep_logits_exact, totals
from trainables.models.text.responses import Responses
from trainables.models.text.tokens import tokenize
from trainables.stages import loading
from trainables.store import examples
from trainables.store.entries import Store
from trainables.training.device import accelerator


def run(jobs: Sequence[Score], store: Store) -> None:
    [job] = jobs
    on = accelerator("fp32")
    model = loading.frozen(job.model, store, on.device)
    keep_logits_exact(model.network)
    dialogs = list(examples.dialogs(store, job.test))
    unseen = ~np.array(examples.seen(store, job.test))
    responses = Responses(model, dialogs, first_turns=job.first_turns)
    rows = max(1, RESPONSES_AT_ONCE * len(responses) // responses.responses)
    model.refuse_lookahead()
    nats, tokens = totals(model.network, responses, rows, on)
    if not math.isfinite(nats.sum()):
        raise ArithmeticError("the model's loss on the test dialogs is not a number")

    texts = [turns if job.first_turns else turns[1:] for turns in map(turns_of, dialogs)]
    tokenizer = model.tokenizer
    unknown = sum(
        ids.count(tokenizer.unk_token_id) for d in tokenize(tokenizer, texts) for ids in d
    )
    size = sum(len(turn.encode()) for dialog in texts for turn in dialog)
    [[upper, lower]] = tokenize(tokenizer, [["The", "the"]])

    def perplexity(chosen: np.ndarray) -> float | None:
        return math.exp(nats[chosen].sum() / tokens[chosen].sum()) if chosen.any() else None

    result = {
        "perplexity": perplexity(np.ones_like(unseen)),
        "perplexity_unseen": perplexity(unseen),
        "bits_per_byte": nats.sum() / math.log(2) / size,
        "unknown_share": unknown / tokens.sum(),
        "tokenizer": digest(tokenizer.get_vocab()),
        "loses_case": upper == lower,
        "vocabulary": len(tokenizer),
    }
    store.put(job.key, result)
