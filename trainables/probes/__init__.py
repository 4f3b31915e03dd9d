"""The classifiers that are trained on a frozen model."""
