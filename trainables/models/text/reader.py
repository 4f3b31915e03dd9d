"""How one model reads dialogs: as plain text, by its chat template, or with a separator."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from trainables.data.records import Dialog, turns_of
from trainables.models.families import family_of, position_limit
from trainables.models.text.plain import plain_layout, read_plain
from trainables.models.text.template import Reading, Template
from trainables.models.text.tokens import has_template, layout_of, tokenize


class Reader:
    """Turns dialogs into token ids, from a model's configuration and tokenizer alone."""

    def __init__(
        self, tokenizer: Any, config: Mapping[str, Any], separator: str | None, *, plain: bool
    ) -> None:
        self.tokenizer, self.family, self.plain = tokenizer, family_of(config), plain
        self.uses_template = not plain and has_template(tokenizer, self.family, separator)
        positions = position_limit(config)
        self.layout = (
            plain_layout(tokenizer, positions)
            if plain
            else layout_of(tokenizer, self.family, positions, separator)
        )

    def read(self, dialogs: Iterable[Dialog], *, edited: bool = True) -> Iterator[Reading]:
        """Each dialog's layout and the ids of its turns.

        Dialogs are `edited` for an encoder to read, and left whole for a model to predict.
        """
        if self.plain:
            ended = not edited and self.family.kind == "decoder"
            return read_plain(self.tokenizer, self.layout, map(turns_of, dialogs), ended=ended)
        if self.uses_template:
            return Template(self.tokenizer, self.layout).read(dialogs, edited=edited)
        return ((self.layout, ids) for ids in tokenize(self.tokenizer, map(turns_of, dialogs)))
