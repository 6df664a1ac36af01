"""Pydantic models of the data that Slugline's processes, producers and subscribers exchange."""
