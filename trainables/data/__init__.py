"""Tasks and dialog corpora: where they come from, and how they are read and split."""
