"""Pseudo-labels for unlabelled rows, from a taxonomy and from any labels that there are.

- `dataset`: the entry point, which turns a request into training and calibration examples.
- `labelling`: combines the two views below, and selects the rows that they agree on.
- `encoder_view`: compares sentence vectors with the descriptions, and with their neighbours.
- `ngram_view`: learns from the descriptions' terms, and then from the encoder view's labels.
- `descriptions`: splits each label's description into terms.
- `languages`: keeps a text's language from deciding its label.
- `encoder`: computes the sentence vectors, resumably. Only this module imports torch.
- `head`: fits a linear head over those vectors, for a recipe whose encoder is frozen.
"""
