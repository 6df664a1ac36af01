"""Training the transformer tier. Start at `tier.py`."""
