"""The built-in spaces, one YAML file each."""
