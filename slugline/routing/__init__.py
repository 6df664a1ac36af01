"""Routing by label: each label's threshold, and the topics that get its results.

`label_tables` matches the `worker.labels` settings with a model's labels, and `router` decides
which topics get each result. For `evaluate`, `quality` measures what is routed, `target_precision`
chooses thresholds, and `summary` formats both.
"""
