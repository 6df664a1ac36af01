{{/* A container's port and probes. `readinessPath` is what the readiness probe requests. */}}
{{- define "slugline.probes" -}}
ports:
  - {name: http, containerPort: {{ .port }}}
# Not /readyz, which would restart a pod that waits for the first promotion.
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 60
livenessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 5
readinessProbe:
  httpGet: {path: {{ default "/readyz" .readinessPath }}, port: http}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{/* A Deployment's selector and pod template. It ends inside the container. */}}
{{- define "slugline.podTemplate" -}}
selector:
  matchLabels:
    {{- include "slugline.labels" . | nindent 4 }}
template:
  metadata:
    labels:
      {{- include "slugline.labels" . | nindent 6 }}
  spec:
    # Time to finish the work in progress, and then to leave a consumer group.
    terminationGracePeriodSeconds: {{ add (ceil .graceSeconds) 15 }}
    {{- include "slugline.pod" . | nindent 4 }}
        {{- include "slugline.probes" . | nindent 8 }}
{{- end }}

{{- define "slugline.rolloutStrategy" -}}
{{- if int .workload.gpus -}}
# There may be no free GPU for a pod beyond the count.
strategy:
  rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
{{- end }}
{{- end }}

{{- define "slugline.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "slugline.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .workload.maxUnavailable }}
  # Pods that have no version yet, or no Kafka, must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "slugline.labels" . | nindent 6 }}
{{- end }}

{{/* The Deployment and the cluster-internal Service of an HTTP server. */}}
{{- define "slugline.httpServer" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "slugline.metadata" . | nindent 2 }}
spec:
  replicas: {{ .workload.replicas }}
  {{- include "slugline.rolloutStrategy" . | nindent 2 }}
  {{- include "slugline.podTemplate" . | nindent 2 }}
          # A Service sends requests to a terminating pod until every node has the new endpoints.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "slugline.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "slugline.labels" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .port }}, targetPort: http}
{{- end }}
