{{- if .Values.topics.create }}
{{- $resources := dict "requests" (dict "cpu" "100m" "memory" "256Mi") "limits" (dict "cpu" 1 "memory" "512Mi") }}
{{- $own := merge (dict "resources" $resources) (pick .Values.worker "nodeSelector" "tolerations") }}
{{- $args := list "create-topics" "--partitions" (toString .Values.topics.partitions) }}
{{- $topics := dict "root" . "component" "topics" "workload" $own "args" $args -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "slugline.metadata" $topics | nindent 2 }}
  annotations:
    # Before, because a worker exits if a topic is missing.
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        {{- include "slugline.labels" $topics | nindent 8 }}
    spec:
      restartPolicy: Never
      {{- include "slugline.pod" $topics | nindent 6 }}
{{- end }}
