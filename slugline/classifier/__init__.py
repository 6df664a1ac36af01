"""Text classification with a loaded checkpoint: the cascade of tiers and its predictions.

Start at `classifier.py`. `inputs` turns texts into features and token ids, `networks` defines the
trainable models, and `engines` runs them. Serving on a CPU imports neither torch nor transformers,
so no `__init__.py` in this package may import them.
"""
