"""Sending headlines to Kafka, from files and from news feeds on the web."""
