"""What a sweep shows while it runs, and what the command prints at its end."""

import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sweeper.display import plan_text, terminal
from sweeper.display.progress import Meter
from sweeper.plan.plan import Plan
from sweeper.plan.stopwatch import Stopwatch
from sweeper.report.analysis import Analysis
from sweeper.report.tables.terminal import render
from sweeper.report.text.answer import answer
from sweeper.results.folder import LOG
from sweeper.results.outcome import Outcome
from sweeper.run.listener import Listener, Tallies
from sweeper.run.publish import Publisher
from trainables.data.records import Download
from trainables.passwords import hidden


class Progress(Listener):
    """The plan, the progress and what went wrong, in a terminal or a notebook."""

    def __init__(self) -> None:
        self.screen = terminal.console()

    def say(self, line: str) -> None:
        self.screen.print(line)

    def download(self, files: Sequence[Download], folder: Path) -> None:
        terminal.fetch_with_bars(files, folder, self.screen)

    def planned(self, plan: Plan, tallies: Tallies, workers: int, *, gpu: bool) -> None:
        self.say("\n".join(plan_text.lines(plan, tallies, workers, gpu=gpu)))

    @contextmanager
    def working(
        self, plan: Plan, tallies: Tallies, at_once: int, workers: int, stopwatch: Stopwatch
    ) -> Iterator[Callable[[Tallies], None]]:
        started, meter = time.monotonic(), Meter(self.screen, tallies, at_once, stopwatch)
        with meter.bars:
            yield meter.update
        self.say(plan_text.effort(plan, time.monotonic() - started, workers))

    def answered(self, analysis: Analysis) -> None:
        self.screen.print(answer(analysis).sentence, style="bold")

    def published(self, plan: Plan, publisher: Publisher, outcome: Outcome) -> None:
        results = plan.results
        for line in plan_text.failures(outcome, publisher.folder / LOG):
            self.screen.print(line, style="red")
        reused = len(plan.finished_jobs().keys() - results.fresh)
        counts = f"{len(results.fresh)} jobs run, {reused} reused, {len(results.failures)} failed"
        lines = [*publisher.tracker.notes(), counts, f"Report: {publisher.report}"]
        self.say("\n".join(lines))


class Command(Progress):
    """Shows the table of results as well as the progress.

    Under Ray, whatever else is printed goes to the log. An inline sweep leaves the terminal alone,
    so that a debugger can use it.
    """

    def __init__(self, program: str, *, inline: bool) -> None:
        super().__init__()
        self.program, self.takes_worker_output = program, not inline

    @contextmanager
    def attending(self, log: Path) -> Iterator[None]:
        with ExitStack() as stack:
            if self.takes_worker_output:
                self.screen = stack.enter_context(terminal.chatter_to(log))
            yield

    def answered(self, analysis: Analysis) -> None:
        self.screen.print()
        self.screen.print(render(analysis), soft_wrap=False)

    def published(self, plan: Plan, publisher: Publisher, outcome: Outcome) -> None:
        super().published(plan, publisher, outcome)
        command = ["ui", "--out", str(publisher.folder.parent)]
        destination = publisher.tracker.destination
        if destination.uri and destination.takes_text:  # the flag is consent to sending text
            command += ["--tracking-uri", hidden(destination.uri)]
        self.say(f"MLflow: {self.program} {shlex.join(command)}")
