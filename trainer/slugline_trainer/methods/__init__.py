"""The training steps that only the five published methods in docs/guides/methods.md need."""
