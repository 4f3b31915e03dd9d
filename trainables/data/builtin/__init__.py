"""The built-in tasks and corpora: a file for each, and their downloads."""
