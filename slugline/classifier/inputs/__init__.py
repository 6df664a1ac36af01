"""Converts raw texts to model inputs: normalized text, token ids, n-grams and LDA topics."""
