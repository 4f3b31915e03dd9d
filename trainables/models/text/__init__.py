"""From a dialog to the token ids that a model reads."""
