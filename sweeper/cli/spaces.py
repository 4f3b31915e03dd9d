"""`spaces`: the built-in spaces, with what each reproduces and its size."""

from rich.table import Table

from sweeper.cli.app import app
from sweeper.display import terminal


@app.command
def spaces() -> None:
    """List the built-in spaces."""
    from sweeper.space import cells, space_file

    table = Table(box=None, pad_edge=False)
    table.add_column("space", no_wrap=True)
    for heading in ("models", "tasks", "cells"):
        table.add_column(heading, justify="right")
    table.add_column("what it is")
    for name, file in space_file.built_in().items():
        space = space_file.load(file)
        chosen = cells.select(space, {}).cells
        sizes = ({cell[:2] for cell in chosen if cell.method != "majority"}, space.tasks, chosen)
        table.add_row(name, *(str(len(each)) for each in sizes), space.description)
    terminal.console().print(table, soft_wrap=False)
