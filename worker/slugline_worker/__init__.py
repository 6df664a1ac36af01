"""The Kafka worker. `loop.py` has the path of a record from top to bottom.

`service.py` assembles one worker, and `supervisor.py` runs several as child processes.
"""
