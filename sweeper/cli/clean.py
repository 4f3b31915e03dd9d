"""`clean`: free what can be recomputed. Results and fine-tuned models stay."""

from pathlib import Path

from sweeper.api.plain import absolute
from sweeper.cli.app import RUNS, app
from sweeper.display import terminal

RECOMPUTABLE = ("encode", "encoded", "shares", "checkpoints", "uploads")  # two are of format 1


@app.command
def clean(*, out: Path = RUNS) -> None:
    """Free encoded states and checkpoints. Results and fine-tuned models stay."""
    from sweeper.results import folder, presence

    out = absolute(out)
    stores = folder.stores_of(folder.opened(out))
    with folder.exclusive(out):
        for store in stores:
            if others := presence.others(store, out):
                raise folder.Busy(
                    f"The sweep of {others[0]} is using {store.uri}, so nothing was freed. Wait "
                    f"for it; one that was killed counts for {presence.SECONDS_OF_SILENCE // 60} "
                    "minutes more."
                )
        for store in stores:
            before = store.size()
            for kind in RECOMPUTABLE:
                for key in store.entries(kind):
                    store.remove(key)
            freed = (before - store.size()) / 1e6
            terminal.console().print(f"Freed {freed:,.0f} MB of encoded states and checkpoints.")
