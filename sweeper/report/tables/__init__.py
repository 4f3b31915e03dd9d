"""The summary's tables, as DataFrames, CSV, Markdown, LaTeX and terminal text."""
