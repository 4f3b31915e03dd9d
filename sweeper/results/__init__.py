"""The output folder, and the record that each sweep keeps in it."""
