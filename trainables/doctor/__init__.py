"""Every stage on every family at tiny size, to try a machine before a sweep relies on it."""
