"""One file for each command, and everything that prints."""
