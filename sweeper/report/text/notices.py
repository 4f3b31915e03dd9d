"""What a reader should know beside the figures, in one form for the plan, terminal and report."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from sweeper.space.coordinates import Coordinates
from sweeper.stats.merged import grouped

Level = Literal[
    "caveat",  # the results are not those of a full run; it stands with every table
    "serious",  # a figure cannot be taken at face value; the terminal and the page show it
    "warning",  # a reviewer would raise it; the page shows it
]


@dataclass(frozen=True)
class Case:
    text: str
    cells: tuple[Coordinates, ...] = ()
    is_of_training: bool = False  # it concerns the dialog training of these cells' model


@dataclass(frozen=True)
class Notice:
    level: Level
    title: str
    remedy: str = ""
    cases: tuple[Case, ...] = ()

    def of(self, cases: Iterable[Case | str]) -> "Notice":
        """This notice about these cases. Those of one text become one, with the cells of all."""
        records = (Case(case) if isinstance(case, str) else case for case in cases)
        merged = (
            replace(own[0], cells=tuple(dict.fromkeys(at for case in own for at in case.cells)))
            for own in grouped(records, lambda case: case.text).values()
        )
        return replace(self, cases=tuple(merged))

    def __str__(self) -> str:
        return f"{self.title}: {'; '.join(case.text for case in self.cases)}. {self.remedy}".strip()
