"""The benchmark of the five published methods. `python -m benchmarks.methods` runs it."""
