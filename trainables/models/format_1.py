"""Features as the releases of store format 1 computed them, for the probes that those trained."""

from collections.abc import Sequence

from torch import Tensor

from trainables.data.records import Dialog
from trainables.models.checkpoint.networks import settings_of
from trainables.models.dialog_model import DialogModel
from trainables.models.families import has_unusual_limit
from trainables.models.text.tokens import Source


class EarlierModel(DialogModel):
    """It knows only the usual position limits and one scale of embeddings, and without a template
    it skips system messages.
    """

    @classmethod
    def of(cls, model: DialogModel) -> DialogModel:
        positions = 512 if has_unusual_limit(settings_of(model.network.config)) else None
        reading = model.network, model.tokenizer, model.separator
        return cls(*reading, plain=model.plain, positions=positions)

    def sources(self, dialogs: Sequence[Dialog]) -> list[Source]:
        if not self.reader.template:
            dialogs = [tuple(m for m in dialog if m.role != "system") for dialog in dialogs]
        return super().sources(dialogs)

    def embed(self, ids: Tensor) -> Tensor:
        return self.word_table(ids) * getattr(self.encoder, "embed_scale", 1)
