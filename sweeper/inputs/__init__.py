"""The check before any training: reaching data and models, and pinning them by hash."""
