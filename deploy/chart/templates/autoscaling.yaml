{{- if .Values.autoscaling.enabled }}
{{- $worker := dict "root" . "component" "worker" }}
{{- $name := print .Release.Name "-worker" }}
{{- $kafka := merge (dict) .Values.settings.kafka .Values.secrets.kafka }}
{{- $lagThreshold := int .Values.autoscaling.lagPerReplica | quote }}
{{- /* As KafkaSettings.worker_group has it: unless it is given, it depends on the output topic. */}}
{{- $output := toString (default "news.labelled" $kafka.output_topic) }}
{{- $group := default (eq $output "news.labelled" | ternary "slugline" (print "slugline.workers." $output)) $kafka.group }}

{{- /* A trigger with no topic watches each topic in which the group has committed an offset. */}}
{{- $topics := join "," $kafka.input_topic | nospace | splitList "," | uniq }}
{{- if $kafka.input_pattern }}
{{- $topics = list "" }}
{{- if lt (int .Values.autoscaling.minReplicas) 1 }}
{{- fail "With input_pattern, autoscaling.minReplicas must be at least 1, because only a worker finds new topics." }}
{{- end }}
{{- end }}
{{- $triggerNames := list }}
{{- range until (len $topics) }}
{{- $triggerNames = append $triggerNames (print "lag" .) }}
{{- end }}

{{- /* As KafkaSettings.protocol has it: unless it is given, a login goes over TLS. */}}
{{- $mechanism := default "PLAIN" $kafka.sasl_mechanism }}
{{- $usesIam := eq $mechanism "AWS_MSK_IAM" }}
{{- $implied := ternary "PLAINTEXT" "SSL" (empty (or $usesIam $kafka.username $kafka.ca_file $kafka.cert_file)) }}
{{- $mechanisms := dict "PLAIN" "plaintext" "SCRAM-SHA-256" "scram_sha256" "SCRAM-SHA-512" "scram_sha512" "OAUTHBEARER" "oauthbearer" "AWS_MSK_IAM" "oauthbearer" }}
{{- $hostRegion := regexFind "\\.kafka(-serverless)?\\.[a-z0-9-]+\\.amazonaws" $kafka.bootstrap_servers | trimSuffix ".amazonaws" | splitList "." | last }}
{{- $secretParameters := dict "username" "username" "password" "password" "ca" "ca" "cert" "cert" "key" "key" "key_password" "keyPassword" "oauth_token_url" "oauthTokenEndpointUri" "oauth_extensions" "oauthExtensions" }}
{{- $references := list }}
{{- range $key, $secret := .Values.secrets.kafka }}
{{- with get $secretParameters (trimSuffix "_file" $key) }}
{{- $references = append $references (merge (dict "parameter" .) $secret) }}
{{- end }}
{{- end }}
{{- /* KEDA takes these only from a TriggerAuthentication, which cannot hold literal values. */}}
{{- $parameters := dict }}
{{- range $key, $parameter := pick $secretParameters "username" "oauth_token_url" "oauth_extensions" }}
{{- with get $.Values.settings.kafka $key }}
{{- $_ := set $parameters $parameter (toString .) }}
{{- end }}
{{- end }}
{{- with .Values.settings.kafka.oauth_scope }}
{{- $_ := set $parameters "scopes" (splitList " " . | compact | join ",") }}
{{- end }}
{{- $authenticates := or $usesIam $references $parameters -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "slugline.metadata" $worker | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ $name }}
  minReplicaCount: {{ .Values.autoscaling.minReplicas }}
  maxReplicaCount: {{ .Values.autoscaling.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Lag is near zero whenever workers keep up, which does not show that far fewer would.
        scaleDown:
          policies:
            - {type: Pods, value: 1, periodSeconds: 300}
    {{- if gt (len $topics) 1 }}
    # Without a formula, only the topic with the largest lag would count.
    scalingModifiers:
      formula: {{ join " + " $triggerNames }}
      target: {{ $lagThreshold }}
      metricType: AverageValue
    {{- end }}
  triggers:
    {{- range $index, $topic := $topics }}
    - type: kafka
      name: {{ index $triggerNames $index }}
      metadata:
        bootstrapServers: {{ nospace $kafka.bootstrap_servers | quote }}
        consumerGroup: {{ quote $group }}
        {{- with $topic }}
        topic: {{ quote . }}
        {{- end }}
        lagThreshold: {{ $lagThreshold }}
        offsetResetPolicy: earliest
        # 2.1 is the oldest protocol that Kafka 4 speaks. KEDA's default is older.
        version: {{ regexFind "^[0-9]+\\.[0-9]+" (default "2.1" $kafka.api_version) }}.0
        tls: {{ hasSuffix "SSL" (default $implied $kafka.security_protocol) | ternary "enable" "disable" }}
        {{- if or $usesIam $kafka.username }}
        sasl: {{ get $mechanisms $mechanism }}
        {{- end }}
        {{- if $usesIam }}
        saslTokenProvider: aws_msk_iam
        awsRegion: {{ default $hostRegion $kafka.aws_region | required "KEDA needs settings.kafka.aws_region." }}
        {{- end }}
      {{- if $authenticates }}
      authenticationRef:
        name: {{ $name }}
      {{- end }}
    {{- end }}
{{- if $authenticates }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "slugline.metadata" $worker | nindent 2 }}
spec:
  secretTargetRef: {{ toJson $references }}
  {{- if $usesIam }}
  podIdentity: {{ toJson .Values.autoscaling.podIdentity }}
  {{- end }}
  {{- with $parameters }}
  configMapTargetRef:
    {{- range $parameter, $_ := . }}
    - {parameter: {{ $parameter }}, name: {{ $name }}, key: {{ $parameter }}}
    {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "slugline.metadata" $worker | nindent 2 }}
data: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
