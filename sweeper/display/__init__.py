"""What a running sweep shows, in a terminal or a notebook."""
