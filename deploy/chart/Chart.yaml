apiVersion: v2
name: slugline
description: Slugline's workers, trainer, HTTP server and console, on a Kafka and a Redis that you already run.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
