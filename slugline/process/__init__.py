"""The operating-system process: signals, child processes and garbage collection."""
