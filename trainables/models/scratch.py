"""Models with random weights, and the word vocabulary that they share."""

from collections.abc import Iterable
from typing import Any

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import AutoModelForSeq2SeqLM, BartConfig, PreTrainedTokenizerFast

from trainables.models.dialog_model import DialogModel
from trainables.models.lstm import LstmConfig
from trainables.models.shapes import WORD, Shape, Words

SPECIAL = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
UNSEEN = r"[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]"  # control characters, and spaces without a width
# A terminal's colours, and what clings to a word unseen. Alone, it is a word of WikiText.
INVISIBLE = rf"\x1b\[[0-9;]*m|(?<=\S){UNSEEN}|{UNSEEN}(?=\S)"


def learn_vocabulary(turns: Iterable[str], size: int, words: Words | None = None) -> Any:
    """A tokenizer of words and single punctuation marks, the commonest first."""
    words = words or Words()
    tokenizer = Tokenizer(models.WordLevel(unk_token=SPECIAL["unk_token"]))
    steps = [normalizers.Replace(Regex(INVISIBLE), ""), normalizers.NFC()]
    if not words.keep_case:
        steps.append(normalizers.Lowercase())
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(WORD.pattern), "removed", invert=True)
    trainer = trainers.WordLevelTrainer(
        vocab_size=size,
        min_frequency=words.min_count,
        special_tokens=[*SPECIAL.values()],
        show_progress=False,
    )
    tokenizer.train_from_iterator(turns, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **SPECIAL)


def like_bart(width: int, layers: int, heads: int, inner: int) -> dict[str, int]:
    stack = {"layers": layers, "attention_heads": heads, "ffn_dim": inner}
    both = {f"{side}_{name}": stack[name] for side in ("encoder", "decoder") for name in stack}
    return {"d_model": width, **both}


def build(shape: Shape, tokenizer: Any, dropout: float) -> DialogModel:
    common = {
        "vocab_size": len(tokenizer),
        "max_position_embeddings": shape.positions,
        "dropout": dropout,
        "decoder_start_token_id": tokenizer.eos_token_id,
    }
    if shape.architecture == "transformer":
        config = BartConfig(
            **like_bart(shape.width, shape.layers, shape.heads, shape.feed_forward),
            activation_function="relu",
            # As in Vaswani et al. 2017. BART's own 0.02 leaves a narrow model slow to start.
            init_std=shape.width**-0.5,
            scale_embedding=True,
            pad_token_id=tokenizer.pad_token_id,
            eos_token_id=tokenizer.eos_token_id,
            bos_token_id=None,
            forced_eos_token_id=None,
            **common,
        )
    else:
        config = LstmConfig(
            embedding_size=shape.embedding,
            hidden_size=shape.width,
            num_hidden_layers=shape.layers,
            attention=shape.architecture == "rnn-attn",
            separate_tables=shape.separate_tables,
            **common,
        )
    return DialogModel(AutoModelForSeq2SeqLM.from_config(config), tokenizer)
