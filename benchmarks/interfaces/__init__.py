"""The duration of every command and HTTP endpoint, on a small and on a large deployment."""
