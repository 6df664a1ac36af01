{{- if .Values.serve.enabled }}
{{- if not (or .Values.secrets.serve.token .Values.secrets.serve.token_file) }}
{{- fail "serve needs a bearer token. Set secrets.serve.token." }}
{{- end }}
{{- $serve := dict "root" . "component" "serve" "workload" .Values.serve "args" (list "serve") "port" .Values.settings.serve.port "graceSeconds" .Values.settings.worker.grace_seconds -}}
{{ include "slugline.httpServer" $serve }}
---
{{ include "slugline.disruptionBudget" $serve }}
{{- end }}
