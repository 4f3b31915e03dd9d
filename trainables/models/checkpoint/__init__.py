"""From a checkpoint's files to a network with its weights."""
