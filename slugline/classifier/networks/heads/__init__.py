"""Heads, which turn an encoder's token vectors into logits. Every head ignores padding.

The attribute names of a head's layers and parameters are the keys of `head.safetensors`, so
renaming one makes existing checkpoints unreadable. `network.HEAD_CLASSES` lists the heads.
"""
