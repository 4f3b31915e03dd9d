"""MLflow, which holds a copy of the results."""
