"""Versions and releases: durable state in the store, and transient state in Redis.

The entry point is `registry.Registry`, which gives access to both for one deployment.
"""
