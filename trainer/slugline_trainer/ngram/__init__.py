"""Training the n-gram tier. Nothing in this package imports torch."""
