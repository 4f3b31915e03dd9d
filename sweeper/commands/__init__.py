"""The commands other than the sweep itself, one file each."""
