"""Slugline's Kafka clients. No other package imports kafka-python."""
