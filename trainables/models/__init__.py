"""Dialog models: their families, their tokens, their likelihood and their states."""
