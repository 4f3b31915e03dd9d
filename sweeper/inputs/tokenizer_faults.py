"""Whether a tokenizer belongs to a network: by its size, its end token and the ids it gives."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from trainables.models.checkpoint.checkpoint_files import damaged
from trainables.models.checkpoint.weights import listed
from trainables.models.text.tokens import Layout, tokenize

OWN_TOKENIZER = "Save the model's own tokenizer there with `save_pretrained`."
RESIZE = "call `model.resize_token_embeddings(len(tokenizer))` and save the model again"
SAMPLE = "Hello, world 42!"


def faults_of(tokenizer: Any, config: Any, rows: int, folder: Path) -> Iterator[str]:
    """The signs that the tokenizer does not fit a network whose embedding table has `rows` rows."""
    vocabulary = tokenizer.get_vocab()
    size = max(vocabulary.values(), default=-1) + 1
    ordinary = vocabulary.keys() - set(tokenizer.all_special_tokens)
    sizes = f"the tokenizer has {size:,} tokens, and the embedding table has {rows:,} rows"
    if len(ordinary) <= 2 and size < rows:  # transformers builds one from nothing, without an error
        yield f"has a tokenizer that loads without its vocabulary: {sizes}\n{OWN_TOKENIZER}"
    elif beyond := _tokens_beyond(tokenizer, vocabulary, rows):
        yield (
            f"has no embedding for {listed([repr(token) for token in beyond])}: {sizes}\n"
            f"{OWN_TOKENIZER} If tokens were added on purpose, {RESIZE}."
        )
    elif rows - size > _most_padding(rows):
        yield (
            f"seems to have the tokenizer of another model: {sizes}\n"
            f"{OWN_TOKENIZER} If this is its own, {RESIZE}."
        )
    elif size < rows and (end := _foreign_end(tokenizer, config, rows)) is not None:
        yield (
            f"seems to have the tokenizer of another model: {sizes}; config.json ends a text with "
            f"the id {end}, which is not a special token of the tokenizer\n"
            f"{OWN_TOKENIZER} If this is its own, correct `eos_token_id` in config.json."
        )
    elif _lacks_merges(tokenizer, folder):
        yield damaged("merges.txt", "it has too few lines for the vocabulary")


def layout_faults(layout: Layout, tokenizer: Any, rows: int) -> Iterator[str]:
    marks = set(chain(layout.opening, *layout.separators, layout.closing))
    if beyond := tokenizer.convert_ids_to_tokens([id for id in marks if id >= rows]):
        yield (
            f"has no embedding for {listed([repr(token) for token in beyond])}, which marks its "
            f"turns: the tokenizer has {len(tokenizer):,} tokens, and the embedding table has "
            f"{rows:,} rows\n{OWN_TOKENIZER} If tokens were added on purpose, {RESIZE}."
        )


def _tokens_beyond(tokenizer: Any, vocabulary: dict[str, int], rows: int) -> set[str]:
    """The tokens that have no embedding.

    An added special token, such as a new pad token, is harmless and left out if no text produces
    it.
    """
    added = tokenizer.added_tokens_decoder
    special = {id for id, token in added.items() if token.special and id >= tokenizer.vocab_size}
    [turns] = tokenize(tokenizer, [[SAMPLE, *(str(token) for token in added.values())]])
    harmless = special - set(chain.from_iterable(turns))
    return {token for token, id in vocabulary.items() if id >= rows and id not in harmless}


def _most_padding(rows: int) -> int:
    """The most unused rows that an embedding table may plausibly have.

    A table is often padded to a round size. Any other size was counted from a vocabulary.
    """
    is_round = rows % 8 == 0 or rows % 100 == 0
    return max(1024, rows // 10) if is_round else min(256, rows // 4)


def _foreign_end(tokenizer: Any, config: Any, rows: int) -> int | None:
    ends = getattr(config, "eos_token_id", None)
    within = [id for id in (ends if isinstance(ends, list) else [ends]) if id in range(rows)]
    special: Iterable[int] = [*tokenizer.all_special_ids, *tokenizer.added_tokens_decoder]
    return within[0] if within and set(within).isdisjoint(special) else None


def _lacks_merges(tokenizer: Any, folder: Path) -> bool:
    """Whether merges.txt is truncated, which does not stop it from loading.

    Nearly every token of more than one letter needs a merge.
    """
    from_merges = (folder / "merges.txt").exists() and not (folder / "tokenizer.json").exists()
    if not from_merges or not hasattr(tokenizer, "backend_tokenizer"):
        return False
    model = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    suffix = model.get("end_of_word_suffix") or ""
    pieces = model["vocab"].keys() - tokenizer.get_added_vocab().keys() if "merges" in model else ()
    return len(model.get("merges", ())) < 0.9 * sum(len(p.removesuffix(suffix)) > 1 for p in pieces)
