"""The reader's first step: unpacking containers, and decoding bytes into text."""
