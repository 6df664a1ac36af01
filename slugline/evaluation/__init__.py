"""Evaluation of checkpoints on labelled rows: metrics, model comparison and the HTML report.

This package only measures. The rules that accept or refuse a version are in `slugline.promotion`.
"""
