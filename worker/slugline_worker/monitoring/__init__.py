"""Observers of the stream: metrics, lag, traffic, drift and shadow scoring. None alters output."""
