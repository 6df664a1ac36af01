"""The trainable networks: encoders and their heads. Every module here imports torch."""
