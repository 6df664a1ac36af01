"""The other systems that Slugline is compared with."""
