"""Our code beside the usual way of doing the same work: `python -m benchmarks --help`."""
