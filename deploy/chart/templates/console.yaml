{{- if .Values.console.enabled }}
{{- $settings := .Values.settings.console }}
{{- if not (or .Values.secrets.console.tokens .Values.secrets.console.tokens_file $settings.identity_header) }}
{{- fail "The console needs authentication. Set secrets.console.tokens, or settings.console.identity_header." }}
{{- end }}
{{- $service := print .Release.Name "-console" }}
{{- $qualified := print $service "." .Release.Namespace }}
{{- $hosts := list $service $qualified (print $qualified ".svc") (print $qualified ".svc.cluster.local") (join "," $settings.allowed_hosts) }}
{{- $overrides := dict "console" (dict "allowed_hosts" (compact $hosts)) }}
{{- /* It stays ready during an outage, which its pages show. */}}
{{- $console := dict "root" . "component" "console" "workload" .Values.console "args" (list "console") "port" $settings.port "graceSeconds" 15 "readinessPath" "/healthz" "settings" $overrides -}}
{{ include "slugline.httpServer" $console }}
{{- end }}
