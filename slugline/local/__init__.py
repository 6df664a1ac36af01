"""Running Slugline on one machine: the local Kafka and Redis servers, and the demo."""
