"""The jobs of a sweep: which they are, which can run now, and what they will cost."""
