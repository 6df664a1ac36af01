"""Training jobs: submitting one to the queue, and running one in the trainer service."""
