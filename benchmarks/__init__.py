"""The benchmarks that produce every published figure."""
