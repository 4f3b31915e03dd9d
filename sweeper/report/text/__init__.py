"""The summary's words: names, findings, warnings, and escaping for each format."""
