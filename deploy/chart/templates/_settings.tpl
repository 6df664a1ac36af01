{{/* Nested settings as variables. JSON keeps a large number from being written as 1e+06. */}}
{{- define "slugline.variables" -}}
{{- range $key, $value := .settings }}
{{- $name := print $.prefix (upper $key) }}
{{- if eq $name "SLUGLINE_WORKER__LABELS" }}
{{- /* A label keeps its case, and may have characters that a variable's name cannot. */}}
- name: {{ $name }}
  value: {{ toJson $value | quote }}
{{- else if kindIs "map" $value }}
{{- include "slugline.variables" (dict "prefix" (print $name "__") "settings" $value) }}
{{- else if or (regexMatch "(api_key|password|secret|token|tokens|webhook_url)$" $key) (regexMatch "^[\\w+]+://[^@]*:[^@]*@" (toString $value)) }}
{{- fail (printf "settings holds a secret in %s. Put it in a Secret, and name that under secrets." $key) }}
{{- else if not (kindIs "invalid" $value) }}
- name: {{ $name }}
  {{- if kindIs "slice" $value }}
  value: {{ join "," $value | quote }}
  {{- else }}
  value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Fails for values with which no pod could work. */}}
{{- define "slugline.checkValues" -}}
{{- $_ := required "Set settings.kafka.bootstrap_servers." .settings.kafka.bootstrap_servers }}
{{- if not (or .settings.redis.url .secrets.redis.url .secrets.redis.url_file) }}
{{- fail "Set settings.redis.url, or secrets.redis.url." }}
{{- end }}
{{- if and .storeClaim .settings.store.url }}
{{- fail "Set storeClaim or settings.store.url, not both." }}
{{- else if not (or .storeClaim (contains "://" (default "" .settings.store.url))) }}
{{- fail "Workers and the trainer must share a store. Set storeClaim, or settings.store.url to s3://BUCKET/PATH." }}
{{- end }}
{{- if not (kindIs "string" (default "" .settings.kafka.api_version)) }}
{{- fail "Quote settings.kafka.api_version, because YAML reads 3.0 as 3." }}
{{- end }}
{{- end }}
