"""Taxonomies: reading one from a file, and resolving the earlier names of its labels."""
