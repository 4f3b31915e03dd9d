"""Saleh's recurrent model: a bidirectional LSTM encoder, an LSTM decoder, optional attention."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from transformers import AutoConfig, AutoModelForSeq2SeqLM, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import Seq2SeqLMOutput

ONE_LAYER: dict[str, Any] = {
    "num_layers": 1,
    "bidirectional": True,
    "has_biases": True,
    "dropout": 0.0,
    "batch_first": True,
}


class LstmConfig(PreTrainedConfig):
    model_type = "dialog-lstm"

    vocab_size: int = 3
    embedding_size: int = 128
    hidden_size: int = 256
    num_hidden_layers: int = 2
    max_position_embeddings: int = 1024
    attention: bool = False
    separate_tables: bool = False
    dropout: float = 0.0
    decoder_start_token_id: int = 1
    is_encoder_decoder: bool = True


class Encoded(NamedTuple):
    outputs: Tensor  # [batch, tokens, 2 * hidden]
    hidden: Tensor  # [layers, batch, hidden]: the decoder's first state, both directions summed
    cell: Tensor  # likewise


def _not_in_fp16() -> torch.autocast:
    """Under autocast cuDNN's LSTM computes in fp16, whatever type was asked for, and we do not
    scale the loss. So on a GPU the recurrences run in fp32.
    """
    return torch.autocast("cuda", enabled=False)


def read_packed(lstm: nn.LSTM, words: Tensor, mask: Tensor) -> Encoded:
    packed = pack_padded_sequence(words, mask.sum(1).cpu(), batch_first=True, enforce_sorted=False)
    with _not_in_fp16():
        outputs, last = lstm(packed)
    hidden, cell = (state.unflatten(0, (-1, 2)).sum(1) for state in last)
    return Encoded(pad_packed_sequence(outputs, batch_first=True)[0], hidden, cell)


def read_padded(lstm: nn.LSTM, words: Tensor, mask: Tensor) -> Encoded:
    """As `read_packed`, but without packing, whose backward pass on a CPU is quadratic in length.

    One more input marks the padding, and shuts the input gate and opens the forget gate there. So a
    cell passes through padding unchanged: it stays zero in the backward direction, and keeps its
    last value in the forward one.
    """
    size, rows, ends = lstm.hidden_size, torch.arange(len(words)), mask.sum(1) - 1
    gates = words.new_tensor([-1e4, 1e4, 0, 0]).repeat_interleave(size)[:, None]
    start = words.new_zeros(2, len(words), size)
    x, hidden, cells = words, [], []
    for layer in range(lstm.num_layers):
        directions: list[Any] = lstm.all_weights[2 * layer : 2 * layer + 2]
        weights = [w for own, *rest in directions for w in (torch.cat([own, gates], 1), *rest)]
        x = nn.functional.dropout(x, lstm.dropout, lstm.training) if layer else x
        x = torch.cat([x, ~mask[..., None]], -1)
        x, _, cell = torch.lstm(x, (start, start), weights, **ONE_LAYER, train=lstm.training)
        hidden.append(x[rows, ends, :size] + x[:, 0, size:])
        cells.append(cell.sum(0))
    return Encoded(x * mask[..., None], torch.stack(hidden), torch.stack(cells))


class Lstm(PreTrainedModel):
    config_class = LstmConfig
    _tied_weights_keys = {"output.weight": "words.weight"}  # noqa: RUF012

    def __init__(self, config: LstmConfig) -> None:
        config.tie_word_embeddings = not config.separate_tables
        super().__init__(config)
        embedding, hidden = config.embedding_size, config.hidden_size
        options: dict[str, Any] = {
            "num_layers": config.num_hidden_layers,
            "dropout": config.dropout if config.num_hidden_layers > 1 else 0.0,
            "batch_first": True,
        }
        self.words = nn.Embedding(config.vocab_size, embedding)
        if config.separate_tables:
            self.decoder_words = nn.Embedding(config.vocab_size, embedding)
        self.encoder = nn.LSTM(embedding, hidden, bidirectional=True, **options)
        self.decoder = nn.LSTM(embedding, hidden, **options)
        if config.attention:
            self.query = nn.Linear(hidden, 2 * hidden, bias=False)
            self.combine = nn.Linear(3 * hidden, hidden, bias=False)
        self.dropout = nn.Dropout(config.dropout)
        self.to_embedding = nn.Linear(hidden, embedding)
        self.output = nn.Linear(embedding, config.vocab_size)
        self.token_states, self.last_state = nn.Identity(), nn.Identity()  # places for hooks
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        """Torch's defaults, but word vectors have unit length, since they may give the logits."""
        if isinstance(module, nn.Embedding):
            nn.init.normal_(module.weight, std=self.config.embedding_size**-0.5)

    def get_input_embeddings(self) -> nn.Module:
        return self.words

    def get_output_embeddings(self) -> nn.Module:
        return self.output

    def encode(self, input_ids: Tensor, attention_mask: Tensor) -> Encoded:
        words = self.dropout(self.words(input_ids))
        read = read_packed if words.is_cuda else read_padded
        return read(self.encoder, words, attention_mask.bool())

    def handed_over(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
        """What the decoder gets: each token's output, and [batch, 1, all last states]."""
        source = self.encode(input_ids, attention_mask)
        last = torch.cat([source.hidden, source.cell]).transpose(0, 1).flatten(1)
        return self.token_states(source.outputs), self.last_state(last[:, None])

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        decoder_input_ids: Tensor,
        encoder_outputs: tuple[Tensor, Tensor] | None = None,
        **_: Any,
    ) -> Seq2SeqLMOutput:
        outputs, last = encoder_outputs or self.handed_over(input_ids, attention_mask)
        hidden, cell = last.view(len(last), 2, -1, self.config.hidden_size).permute(1, 2, 0, 3)
        table = self.decoder_words if self.config.separate_tables else self.words
        words = self.dropout(table(decoder_input_ids))
        with _not_in_fp16():
            states, _last = self.decoder(words, (hidden.contiguous(), cell.contiguous()))
        if self.config.attention:  # the "general" score of Luong et al. 2015
            scores = self.query(states) @ outputs.mT  # [batch, response, source]
            scores = scores.masked_fill(~attention_mask.bool()[:, None], -torch.inf)
            context = scores.softmax(-1) @ outputs
            states = self.combine(torch.cat([context, states], -1)).tanh()
        return Seq2SeqLMOutput(logits=self.output(self.to_embedding(self.dropout(states))))


AutoConfig.register(LstmConfig.model_type, LstmConfig)
AutoModelForSeq2SeqLM.register(LstmConfig, Lstm)
