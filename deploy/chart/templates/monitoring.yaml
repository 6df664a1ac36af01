{{- $worker := dict "root" . "component" "worker" }}
{{- if .Values.monitoring.enabled }}
{{- range $component := list "worker" "trainer" "serve" "console" }}
{{- if dig "enabled" true (get $.Values $component) }}
{{- $target := dict "root" $ "component" $component }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "slugline.metadata" $target | nindent 2 }}
    {{- with $.Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "slugline.labels" $target | nindent 6 }}
  podMetricsEndpoints:
    - {port: http, interval: 15s}
{{- end }}
{{- end }}
{{- /* The Operator names a PodMonitor's job NAMESPACE/NAME, which keeps releases apart. */}}
{{- $jobPrefix := printf "job=\"%s/%s-" .Release.Namespace .Release.Name }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "slugline.metadata" $worker | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "alerts.yaml" | replace "job=\"slugline-" $jobPrefix | replace "job=\"slugline\"" (print $jobPrefix "worker\"") | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "slugline.metadata" (dict "root" . "component" "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  slugline.json: |
    {{- .Files.Get "dashboard.json" | nindent 4 }}
{{- end }}
