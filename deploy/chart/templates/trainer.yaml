{{- $trainer := dict "root" . "component" "trainer" "workload" .Values.trainer "args" (list "trainer") "port" .Values.settings.trainer.http_port "graceSeconds" 45 -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "slugline.metadata" $trainer | nindent 2 }}
spec:
  replicas: {{ .Values.trainer.replicas }}
  # The next pod resumes the job, and may need the last one's GPU.
  strategy: {type: Recreate}
  {{- include "slugline.podTemplate" $trainer | nindent 2 }}
