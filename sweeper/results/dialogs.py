"""Works out which test examples come from one dialog, where the data does not say."""

from collections import Counter
from collections.abc import Iterable, Sequence

from sweeper.results.linked import linked

MOST_SHARERS = 10  # turns that more examples share are a stock phrase, such as a greeting


def inferred_dialogs(examples: Iterable[Sequence[str]]) -> list[int]:
    """A dialog number per example, shared by those that repeat, continue or branch from another."""
    dialogs = [tuple(turns) for turns in examples]
    whole, histories = set(dialogs), {turns[:-1] for turns in dialogs}

    def marks(turns: tuple[str, ...]) -> set[tuple[str, ...]]:
        # A sample may lack the example just before, and still hold an earlier one.
        starts = (turns[:end] for end in range(len(turns) - 1, 0, -1))
        earlier = next((start for start in starts if start in whole), ())
        # With a history of fixed length, the next example has dropped the oldest turn.
        window = turns[1:] if turns[1:] in histories else ()
        return {turns, turns[:-1], earlier, window} - {()}

    marked = [marks(turns) for turns in dialogs]
    sharers = Counter(mark for own in marked for mark in own)
    return linked([mark for mark in own if sharers[mark] <= MOST_SHARERS] for own in marked)
