"""The stages of a sweep. Each reads its inputs from the store, and writes its result there."""
