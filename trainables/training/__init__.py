"""What every training loop shares: the device, the batches, stopping and checkpoints."""
