{{- $settings := .Values.settings.worker }}
{{- $worker := dict "root" . "component" "worker" "workload" .Values.worker "args" (list "worker") "port" $settings.http_port "graceSeconds" $settings.grace_seconds -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "slugline.metadata" $worker | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.worker.replicas }}
  {{- end }}
  {{- include "slugline.rolloutStrategy" $worker | nindent 2 }}
  {{- include "slugline.podTemplate" $worker | nindent 2 }}
---
{{ include "slugline.disruptionBudget" $worker }}
