"""A user's own file, from its bytes to checked examples."""
