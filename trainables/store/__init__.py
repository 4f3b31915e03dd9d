"""Where results live, and the files that each kind of entry holds."""
