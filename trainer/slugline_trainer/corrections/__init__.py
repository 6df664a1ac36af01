"""Editors' corrections: ingestion from Kafka, their status, and retraining on them."""
