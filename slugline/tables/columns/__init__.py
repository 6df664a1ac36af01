"""The reader's third step: finding the column or key that holds each field of a row."""
