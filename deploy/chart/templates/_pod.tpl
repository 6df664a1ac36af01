{{- define "slugline.labels" -}}
app.kubernetes.io/name: slugline
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{- define "slugline.metadata" -}}
name: {{ .root.Release.Name }}-{{ .component }}
labels:
  {{- include "slugline.labels" . | nindent 2 }}
{{- end }}

{{/* A container's resources: the defaults for its device, then the workload's own `resources`. */}}
{{- define "slugline.resources" -}}
{{- $resources := deepCopy (default dict .defaultResources) }}
{{- with $gpus := int .gpus }}
{{- with $.perGpu }}
{{- $requests := pick $resources.requests "ephemeral-storage" | merge (dict "cpu" (mul $gpus .cpuRequest)) }}
{{- $limits := dict "cpu" (mul $gpus .cpuLimit) "memory" (print (mul $gpus .memoryGi) "Gi") }}
{{- $resources = dict "requests" $requests "limits" $limits }}
{{- end }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" $gpus)) }}
{{- end }}
{{- $resources = mergeOverwrite $resources (default dict .resources) }}
{{- /* Kubernetes would read a null quantity as 0. */}}
{{- range $_, $quantities := $resources }}
{{- range $name, $quantity := $quantities }}
{{- if kindIs "invalid" $quantity }}{{ $_ := unset $quantities $name }}{{ end }}
{{- end }}
{{- end }}
{{- toJson $resources }}
{{- end }}

{{/* A pod's spec. It ends inside the container, so that the caller can add probes. */}}
{{- define "slugline.pod" -}}
{{- $values := .root.Values }}
{{- include "slugline.checkValues" $values }}
{{- /* The tokens of an HTTP server reach no pod but its own. */}}
{{- $settings := mergeOverwrite (deepCopy $values.settings) (default dict .settings) }}
{{- $secrets := deepCopy $values.secrets }}
{{- range without (list "serve" "console") .component }}
{{- $settings = omit $settings . }}
{{- $secrets = omit $secrets . }}
{{- end }}
{{- $files := list }}
{{- $variables := list }}
{{- range $section, $references := $secrets }}
{{- range $key, $secret := $references }}
{{- $variable := dict "name" (printf "SLUGLINE_%s__%s" $section $key | upper) }}
{{- if hasSuffix "_file" $key }}
{{- $path := printf "%s.%s" $section $key }}
{{- $files = append $files (dict "secret" (dict "name" $secret.name "items" (list (dict "key" $secret.key "path" $path)))) }}
{{- $variables = append $variables (set $variable "value" (print "/etc/slugline/" $path)) }}
{{- else }}
{{- $variables = append $variables (set $variable "valueFrom" (dict "secretKeyRef" $secret)) }}
{{- end }}
{{- end }}
{{- end }}
{{- $gpus := int .workload.gpus -}}
# A Service named slugline-something would add SLUGLINE_* variables.
enableServiceLinks: false
automountServiceAccountToken: false
{{- with $values.serviceAccountName }}
serviceAccountName: {{ . }}
{{- end }}
{{- with .workload.runtimeClassName }}
runtimeClassName: {{ quote . }}
{{- end }}
imagePullSecrets: {{ toJson $values.image.pullSecrets }}
nodeSelector: {{ toJson .workload.nodeSelector }}
tolerations: {{ toJson .workload.tolerations }}
affinity: {{ toJson .workload.affinity }}
securityContext:
  runAsNonRoot: true
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
volumes:
  - {name: home, emptyDir: {}}
  - {name: tmp, emptyDir: {}}
  {{- if $gpus }}
  # NCCL needs more than a container's default 64 MiB of shared memory.
  - {name: shm, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
  {{- end }}
  {{- with $values.storeClaim }}
  - {name: store, persistentVolumeClaim: {claimName: {{ quote . }}}}
  {{- end }}
  {{- with $files }}
  - {name: secrets, projected: {sources: {{ toJson . }}}}
  {{- end }}
containers:
  - name: {{ .component }}
    image: {{ $values.image.repository }}:{{ default .root.Chart.AppVersion $values.image.tag }}-{{ if $gpus }}cuda{{ else if .workload.servingOnly }}serving{{ else }}cpu{{ end }}
    # With a GPU it asks for cuda, so that a missing driver is an error and not a slow pod.
    args: {{ concat .args (ternary (list "--device" "cuda") list (gt $gpus 0)) | toJson }}
    env:
      {{- include "slugline.variables" (dict "prefix" "SLUGLINE_" "settings" $settings) | trim | nindent 6 }}
      {{- range concat $variables $values.env }}
      - {{ toJson . }}
      {{- end }}
    envFrom: {{ toJson $values.envFrom }}
    resources: {{ include "slugline.resources" .workload }}
    securityContext:
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
    volumeMounts:
      - {name: home, mountPath: /home/slugline}
      - {name: tmp, mountPath: /tmp}
      {{- if $gpus }}
      - {name: shm, mountPath: /dev/shm}
      {{- end }}
      {{- if $values.storeClaim }}
      - {name: store, mountPath: /srv/slugline}
      {{- end }}
      {{- if $files }}
      - {name: secrets, mountPath: /etc/slugline, readOnly: true}
      {{- end }}
{{- end }}
