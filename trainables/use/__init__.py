"""Whether a model uses a label when it replies. docs/use.md has the method."""
