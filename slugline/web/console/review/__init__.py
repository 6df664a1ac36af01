"""The review queue.

`queue` gives stories to reviewers in the order of `priority`, and appends their decisions to the
`log`. `publisher` then sends each decision to Kafka, as a correction and as corrected results.
"""
