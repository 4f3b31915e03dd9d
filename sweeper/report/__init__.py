"""The summarizer: turns the outcomes of sweeps into tables, statistics and a report."""
