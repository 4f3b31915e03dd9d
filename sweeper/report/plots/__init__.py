"""The summary's figures, drawn with Matplotlib."""
