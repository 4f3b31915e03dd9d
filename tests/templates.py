"""Chat templates, each with a behaviour of a published model's, and tokenizers for them."""

import tiny
import transformers as hf
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers

MARKS = ["<|endoftext|>", "<|start|>", "<|end|>", "<|part|>", "<|call|>", "<|return|>"]
EACH = "{% for m in messages %}"
SPLIT_THINKING = (
    "{% set thought = m.reasoning_content or '' %}{% set said = m.content %}"
    "{% if m.role == 'assistant' and '</think>' in said %}"
    "{% set thought = said.split('</think>')[0].split('<think>')[-1] %}"
    "{% set said = said.split('</think>')[-1].lstrip('\\n') %}{% endif %}"
)
TEMPLATES = {
    "chatml": tiny.CHAT,
    # Its headers are ordinary text, so a tokenizer joins them with what stands beside them.
    "zephyr": EACH + "{{ '<|' + m.role + '|>\\n' + m.content + '<|end|>\\n' }}{% endfor %}",
    # Only a line break ends the user's turn.
    "olmo": (
        "<|endoftext|>" + EACH + "{{ '<|' + m.role + '|>\\n' + m.content }}"
        "{{ '<|end|>' if m.role == 'assistant' }}"
        "{{ '\\n' if m.role != 'assistant' or not loop.last }}{% endfor %}"
    ),
    # Nothing follows the user's turn, the system message has no header, and reasoning is removed.
    "deepseek": (
        "<|start|>" + EACH + "{{ m.content if m.role == 'system' }}{% endfor %}" + EACH
        + "{% if m.role == 'assistant' %}<|part|>{{ m.content.split('</think>')[-1] }}<|end|>"
        "{% elif m.role != 'system' %}<|call|>{{ m.content }}{% endif %}{% endfor %}"
    ),
    # Only the last answer has a block of reasoning, even an empty one. It knows tools.
    "qwen3": (
        "{% if tools %}<|start|>system\n{{ tools | tojson }}<|end|>\n{% endif %}"
        + EACH + SPLIT_THINKING + "<|start|>{{ 'user' if m.role == 'tool' else m.role }}\n"
        "{% if m.role == 'assistant' and loop.last %}"
        "{{ '<think>\\n' + thought.strip('\\n') + '\\n</think>\\n\\n' }}{% endif %}"
        "{{ '<result>\\n' + said + '\\n</result>' if m.role == 'tool' else said }}"
        "{% for call in m.tool_calls %}{{ '\\n' if said or not loop.first }}"
        "<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|end|>\n{% endfor %}"
    ),
    # A word in the system message changes every answer, and an empty one gets a default.
    "smollm3": (
        "{% set system = messages[0].content if messages[0].role == 'system' else '' %}"
        "{% set quick = '/no_think' in system %}<|start|>system\nMode: {{ quick }}\n"
        "{{ system.replace('/no_think', '').rstrip() or 'You help.' }}<|end|>\n"
        "{% for m in messages if m.role != 'system' %}<|start|>{{ m.role }}\n"
        "{{ '<think>\\n\\n</think>\\n' if quick and m.role == 'assistant' }}"
        "{{ m.content.lstrip('\\n') }}<|end|>\n{% endfor %}"
    ),
    # The last answer ends with another token, and a result stands under the name of its call.
    "gpt-oss": (
        "{% set last = namespace(call=none) %}" + EACH + "{% if m.tool_calls %}"
        "{% set f = m.tool_calls[0].function %}{% set last.call = f.name %}"
        "<|start|>assistant to={{ f.name }}<|part|>{{ f.arguments | tojson }}<|call|>"
        "{% elif m.role == 'tool' %}{{ raise_exception('No call') if not last.call }}"
        "<|start|>{{ last.call }} to=assistant<|part|>{{ m.content | tojson }}<|end|>"
        "{% elif m.role == 'assistant' %}{% if m.thinking and loop.last %}"
        "<|start|>analysis<|part|>{{ m.thinking }}<|end|>{% endif %}"
        "<|start|>final<|part|>{{ m.content }}{{ '<|return|>' if loop.last else '<|end|>' }}"
        "{% else %}<|start|>{{ m.role }}<|part|>{{ m.content }}<|end|>{% endif %}{% endfor %}"
    ),
    # It joins a speaker's turns in a row.
    "ministral": (
        EACH + "{% set again = not loop.first and loop.previtem.role == m.role %}"
        "{{ '\\n\\n' if again else '<|start|>' + m.role + ' ' }}{{ m.content }}"
        "{{ '<|end|>' if loop.last or loop.nextitem.role != m.role }}{% endfor %}"
    ),
    "trimming": tiny.CHAT.replace("m.content", "m.content | trim"),
    "words": EACH + "[{{ m.role }}] {{ m.content }} [/]{% endfor %}",
}  # fmt: skip


def _bytes():
    """As Qwen's and Llama 3's, it joins punctuation with line breaks, and runs of line breaks."""
    merges = [(".", "Ċ"), ("Ċ", "Ċ"), (">", "Ċ"), ("Ġ", "Ġ"), ("H", "i"), ("Ġ", "Hi"), ("Ġ", "[")]
    symbols = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    backend = Tokenizer(models.BPE(tiny.numbered(symbols), merges))
    split = pre_tokenizers.Split(Regex(r" ?\w+| ?[^\s\w]+\n*|\s+"), "isolated")
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence([split, as_bytes])
    backend.decoder = decoders.ByteLevel()
    return backend


def _pieces():
    """As Llama 2's and Mistral's, it marks the start of a text as if a space stood before it."""
    merges = [("H", "i"), ("▁", "Hi"), ("▁", "▁"), ("▁", "[")]
    symbols = [*(f"<0x{byte:02X}>" for byte in range(256)), *"▁Hi[", *map("".join, merges)]
    backend = Tokenizer(models.BPE(tiny.numbered(symbols), merges, byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence(steps)
    return backend


def tokenizer(template, kind="bytes"):
    """`kind` is `bytes`, `pieces`, `stripping` (as Phi-3's marks do) or `python` (no offsets)."""
    if kind == "python":
        return hf.ByT5Tokenizer(extra_ids=0, extra_special_tokens=MARKS, chat_template=template)
    backend = _bytes() if kind == "bytes" else _pieces()
    backend.add_special_tokens([AddedToken(mark, rstrip=kind == "stripping") for mark in MARKS])
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|end|>", chat_template=template
    )
