"""Multi-Source Probing and its ablations: the probe, its decoder, and training many at once."""
