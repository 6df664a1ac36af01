"""Webhook notifications of releases, refusals, finished jobs and drift alarms.

- `events`: builds the event of each occurrence.
- `notifier`: the entry point, which queues an event and never waits for the receiver.
- `outbox`: the queue in Redis, which all of a deployment's processes share.
- `dispatcher`: sends queued events and schedules retries, in a service's background thread.
- `sender_process`: does the same in a detached process, for a command that is about to exit.
- `webhook`: one signed HTTP request.
"""
