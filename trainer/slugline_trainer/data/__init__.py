"""Preparing labelled rows for training, and recording where they came from."""
