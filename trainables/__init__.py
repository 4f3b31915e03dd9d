"""The worker: does one job and puts its result in the store."""
