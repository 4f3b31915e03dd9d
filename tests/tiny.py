"""Tiny checkpoints of the true architectures, each with its true kind of tokenizer."""

import json
import string

import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from tokenizers.pre_tokenizers import ByteLevel

from trainables.models import scratch
from trainables.models.shapes import Shape

POSITIONS = 128
LETTERS = string.ascii_lowercase + string.digits + "!.,?'"
WORDS = ["hi", "ok", "book", "flight", "hotel", "cancel", "the", "a", "yes", "no"]
ROLES = ("pad", "bos", "eos")
CHAT = "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"


def numbered(tokens):
    return {token: number for number, token in enumerate(dict.fromkeys(tokens))}


def byte_pairs(*special):
    merges = [("H", "i"), ("O", "K"), ("Ġ", "Hi"), ("Ġ", "OK")]
    tokens = [*special, *sorted(ByteLevel.alphabet()), *map("".join, merges)]
    return {"vocab": numbered(tokens), "merges": merges}


def bart_like(config, tokenizer, **extra):
    stacks = {"layers": 2, "attention_heads": 2, "ffn_dim": 24}
    return config(
        vocab_size=len(tokenizer),
        d_model=16,
        **{f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in stacks.items()},
        max_position_embeddings=POSITIONS,
        scale_embedding=True,
        init_std=0.3,
        pad_token_id=tokenizer.pad_token_id,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        **extra,
    )


def bart(folder):
    tokenizer = hf.BartTokenizer(**byte_pairs("<s>", "<pad>", "</s>", "<unk>", "<mask>"))
    config = bart_like(hf.BartConfig, tokenizer, decoder_start_token_id=2)
    return hf.BartForConditionalGeneration(config), tokenizer


def blenderbot(folder):
    tokenizer = hf.BlenderbotTokenizer(**byte_pairs("<pad>", "<s>", "</s>", "<unk>", "<mask>"))
    config = bart_like(hf.BlenderbotConfig, tokenizer, decoder_start_token_id=1)
    return hf.BlenderbotForConditionalGeneration(config), tokenizer


def blenderbot_small(folder):
    special = ["__null__", "__start__", "__end__", "__unk__", "__newln__"]
    pieces = [*LETTERS, *(f"{letter}@@" for letter in LETTERS), "hi", "ok"]
    (folder / "vocab.json").write_text(json.dumps(numbered(special + pieces)))
    (folder / "merges.txt").write_text("#version: 0.2\nh i</w>\no k</w>\n")
    tokenizer = hf.BlenderbotSmallTokenizer(str(folder / "vocab.json"), str(folder / "merges.txt"))
    config = bart_like(hf.BlenderbotSmallConfig, tokenizer, decoder_start_token_id=1)
    return hf.BlenderbotSmallForConditionalGeneration(config), tokenizer


def pegasus(folder):
    """An encoder-decoder of no listed family."""
    _, tokenizer = t5(folder)
    config = bart_like(hf.PegasusConfig, tokenizer, decoder_start_token_id=0)
    return hf.PegasusForConditionalGeneration(config), tokenizer


def t5(folder):
    pieces = ["▁", "▁Hi", "▁OK", *LETTERS]
    vocab = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *((piece, -2.0) for piece in pieces)]
    tokenizer = hf.T5Tokenizer(vocab=vocab, extra_ids=0)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 2, "num_heads": 2}
    config = hf.T5Config(
        vocab_size=len(tokenizer), decoder_start_token_id=0, n_positions=POSITIONS, **sizes
    )
    return hf.T5ForConditionalGeneration(config), tokenizer


def dialogpt(folder):
    tokenizer = hf.GPT2Tokenizer(**byte_pairs("<|endoftext|>"))
    sizes = {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": POSITIONS}
    config = hf.GPT2Config(
        vocab_size=len(tokenizer), bos_token_id=0, eos_token_id=0, initializer_range=0.3, **sizes
    )
    return hf.GPT2LMHeadModel(config), tokenizer


BERT_LIKE = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "max_position_embeddings": POSITIONS,
    "initializer_range": 0.3,
}


def bert(folder):
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    pieces = [*LETTERS, *(f"##{letter}" for letter in LETTERS), "hi", "ok"]
    tokenizer = hf.BertTokenizer(vocab=numbered(special + pieces))
    return hf.BertForMaskedLM(hf.BertConfig(vocab_size=len(tokenizer), **BERT_LIKE)), tokenizer


def roberta(folder):
    tokenizer = hf.RobertaTokenizer(**byte_pairs("<s>", "<pad>", "</s>", "<unk>", "<mask>"))
    sizes = BERT_LIKE | {"max_position_embeddings": POSITIONS + 2}
    return hf.RobertaForMaskedLM(hf.RobertaConfig(vocab_size=len(tokenizer), **sizes)), tokenizer


def llama(folder):
    tokenizer = hf.GPT2Tokenizer(
        **byte_pairs("<|endoftext|>", "<|start|>", "<|end|>"),
        bos_token="<|start|>",
        eos_token="<|end|>",
        chat_template=CHAT,
    )
    return hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=len(tokenizer), **BERT_LIKE)), tokenizer


def mixtral(folder):
    """transformers saves its experts one by one, and stacks them when it loads them."""
    _, tokenizer = llama(folder)
    experts = {"num_local_experts": 3, "num_key_value_heads": 2}
    config = hf.MixtralConfig(vocab_size=len(tokenizer), **experts, **BERT_LIKE)
    return hf.MixtralForCausalLM(config), tokenizer


def built(kind, like, **settings):
    """A network of the class `kind`, with the tokenizer of the family `like`."""

    def make(folder):
        _, tokenizer = like(folder)
        ids = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ROLES}
        network = getattr(hf, kind)
        config = network.config_class(vocab_size=len(tokenizer), **ids, **BERT_LIKE | settings)
        return network(config), tokenizer

    return make


def nested(folder):
    """Gemma 3 with its vision tower, which keeps the text model's sizes in `text_config`."""
    _, tokenizer = llama(folder)
    text = {"vocab_size": len(tokenizer), **BERT_LIKE, **GROUPED, "num_hidden_layers": 3}
    eyes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    eyes |= {"num_attention_heads": 2, "image_size": 28, "patch_size": 14}
    config = hf.Gemma3Config(text_config=text, vision_config=eyes, mm_tokens_per_image=4)
    return hf.Gemma3ForConditionalGeneration(config), tokenizer


def mbart(folder):
    _, tokenizer = bart(folder)
    config = bart_like(hf.MBartConfig, tokenizer, decoder_start_token_id=2)
    return hf.MBartForConditionalGeneration(config), tokenizer


def t5_encoder(folder):
    network, tokenizer = t5(folder)
    return hf.T5EncoderModel(network.config), tokenizer


def mt5_encoder(folder):
    _, tokenizer = t5(folder)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 2, "num_heads": 2}
    return hf.MT5EncoderModel(hf.MT5Config(vocab_size=len(tokenizer), **sizes)), tokenizer


def from_scratch(architecture):
    def make(folder):
        tokenizer = scratch.learn_vocabulary([" ".join([*WORDS, *LETTERS])] * 2, 1000)
        sizes = {"width": 16, "heads": 2, "feed_forward": 24, "embedding": 12}
        shape = Shape(architecture=architecture, positions=POSITIONS, **sizes)
        return scratch.build(shape, tokenizer, 0.1).network, tokenizer

    return make


MAKERS = {
    "bart": bart,
    "blenderbot": blenderbot,
    "blenderbot-small": blenderbot_small,
    "t5": t5,
    "dialogpt": dialogpt,
    "bert": bert,
    "roberta": roberta,
    "llama": llama,
    "pegasus": pegasus,
    **{name: from_scratch(name) for name in ("transformer", "rnn", "rnn-attn")},
}
# For the tests of loading alone, and not for the contract tests.
RARER = {
    "mixtral": mixtral,
    "t5-encoder": t5_encoder,
    "mt5-encoder": mt5_encoder,
}
RECURRENT = {"mamba": built("MambaForCausalLM", llama, state_size=2)}
GROUPED = {"num_key_value_heads": 1, "head_dim": 8}
# For the tests of decoder probes alone.
OTHERS = {
    "qwen3": built("Qwen3ForCausalLM", llama, **GROUPED),
    "gemma3": built("Gemma3ForCausalLM", llama, sliding_window=4, **GROUPED),
    "phi": built("PhiForCausalLM", llama),
    "gpt-neox": built("GPTNeoXForCausalLM", llama),
    "opt": built("OPTForCausalLM", bart, ffn_dim=24, init_std=0.3),
    "narrow-opt": built("OPTForCausalLM", bart, ffn_dim=24, init_std=0.3, word_embed_proj_dim=12),
    "granite": built("GraniteForCausalLM", llama, embedding_multiplier=3.0, logits_scaling=8.0),
    "distilbert": built("DistilBertForMaskedLM", bert, hidden_dim=24),
    "modernbert": built("ModernBertForMaskedLM", bert),
    "albert": built("AlbertForMaskedLM", bert, embedding_size=12),
    "deberta": built("DebertaV2ForMaskedLM", bert, relative_attention=True),
    "mbart": mbart,
    "nested": nested,
    "reward": built("LlamaForSequenceClassification", llama),
    "longformer": built("LongformerForMaskedLM", roberta, attention_window=32),  # it has none
}
ALL = list(MAKERS)
TRANSFORMERS = [name for name in ALL if not name.startswith("rnn")]
GENERATORS = [name for name in ALL if name not in ("bert", "roberta")]
LISTED = [name for name in TRANSFORMERS if name not in ("llama", "roberta", "pegasus")]


def save(name, folder, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(seed)
    for part in (MAKERS | RARER | RECURRENT | OTHERS)[name](folder):
        part.save_pretrained(folder)
    return folder


def save_adapter(base, folder, kind=None, **settings):
    """Save a random LoRA of `base`, loaded as the class `kind`, and return peft's model."""
    import peft

    torch.manual_seed(0)
    kind = kind or hf.AutoConfig.from_pretrained(base).architectures[0]
    settings = {"r": 4, "init_lora_weights": False, "target_modules": "all-linear"} | settings
    network = getattr(hf, kind).from_pretrained(base)
    adapted = peft.get_peft_model(network, peft.LoraConfig(**settings))
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return adapted.eval()


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def edit_weights(folder, change, name="model.safetensors"):
    """`change` takes the tensors by name, and returns those to save in their place."""
    file = folder / name
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    save_file(change(tensors), file, {"format": "pt"})
