"""The space: its schema, its file, overrides, the catalogue of models, and its cells."""
