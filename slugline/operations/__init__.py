"""The operator's commands for a deployment: doctor, status, shadow, relabel and replay."""
