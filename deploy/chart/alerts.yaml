groups:
  - name: slugline
    rules:
      - alert: SluglineNoWorkerReady
        expr: >-
          max by (job) (slugline_ready{job="slugline"}) == 0
          or absent(slugline_ready{job="slugline"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker is ready to label headlines.
          runbook: docs/operations/runbook.md#sluglinenoworkerready

      - alert: SluglineWorkerNotReady
        expr: slugline_ready{job="slugline"} == 0 or up{job="slugline"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready, or does not answer."
          runbook: docs/operations/runbook.md#sluglineworkernotready

      # Batches are counted, because there is no series of results before the first one.
      - alert: SluglineStalled
        expr: >-
          slugline_lag_records{job="slugline"} > 0
          and rate(slugline_batch_size_count{job="slugline"}[5m]) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has records waiting, and delivers nothing."
          runbook: docs/operations/runbook.md#sluglinestalled

      - alert: SluglineFallingBehind
        expr: max by (job) (slugline_lag_seconds{job="slugline"}) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Headlines are {{ $value | humanizeDuration }} old when they are labelled.
          runbook: docs/operations/runbook.md#sluglinefallingbehind

      - alert: SluglineDeliveryFailing
        expr: sum by (job) (rate(slugline_delivery_failures_total{job="slugline"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Kafka keeps refusing results, or timing out.
          runbook: docs/operations/runbook.md#sluglinedeliveryfailing

      - alert: SluglineDeadLetters
        expr: >-
          sum by (job) (rate(slugline_dead_letters_total{job="slugline",reason!="no_label_topic"}[5m]))
          > 0.01 * sum by (job) (rate(slugline_batch_size_sum{job="slugline"}[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: There is more than one dead letter for every hundred results.
          runbook: docs/operations/runbook.md#sluglinedeadletters

      - alert: SluglineOnlyTombstones
        expr: >-
          sum by (job) (rate(slugline_tombstones_total{job="slugline"}[15m])) > 0
          and sum by (job) (rate(slugline_batch_size_sum{job="slugline"}[15m])) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The input has records with a null value, which are skipped, and no headline.
          runbook: docs/operations/runbook.md#sluglineonlytombstones

      # A worker can count these before its first scrape, which increase() alone would not see.
      - alert: SluglineRecordsExpired
        expr: >-
          sum by (job) (
            increase(slugline_expired_records_total{job="slugline"}[1h]) > 0
            or (
              slugline_expired_records_total{job="slugline"}
              unless slugline_expired_records_total{job="slugline"} offset 1h
            )
          ) > 0
        for: 0m
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted about {{ $value | humanize }} records before they were labelled.
          runbook: docs/operations/runbook.md#sluglinerecordsexpired

      - alert: SluglineInputReset
        expr: >-
          sum by (job, reason) (
            increase(slugline_input_resets_total{job="slugline"}[1h]) > 0
            or (
              slugline_input_resets_total{job="slugline"}
              unless slugline_input_resets_total{job="slugline"} offset 1h
            )
          ) > 0
        for: 0m
        labels: {severity: warning}
        annotations:
          summary: The input topic was {{ $labels.reason }}, and any record not read by then is gone.
          runbook: docs/operations/runbook.md#sluglineinputreset

      - alert: SluglineLabelTopicFailing
        expr: >-
          sum by (job) (
            increase(slugline_dead_letters_total{job="slugline",reason="no_label_topic"}[1h]) > 0
            or (
              slugline_dead_letters_total{job="slugline",reason="no_label_topic"}
              unless slugline_dead_letters_total{job="slugline",reason="no_label_topic"} offset 1h
            )
          ) > 0
        for: 0m
        labels: {severity: warning}
        annotations:
          summary: A label topic is missing or refuses results, which wait as dead letters.
          runbook: docs/operations/runbook.md#sluglinelabeltopicfailing

      - alert: SluglineReleaseRefused
        expr: >-
          slugline_release_refused{job="slugline"} > 0
          or slugline_release_refused{job="slugline-serve"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot load the desired release."
          runbook: docs/operations/runbook.md#sluglinereleaserefused

      - alert: SluglineMixedVersions
        expr: count by (job) (sum by (job, version) (slugline_model{job="slugline"}) > 0) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workers serve {{ $value }} different versions.
          runbook: docs/operations/runbook.md#sluglinemixedversions

      - alert: SluglineDrift
        expr: max by (job, signal) (slugline_drift{job="slugline"}) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.signal }} signal has moved away from the feed's baseline.
          runbook: docs/operations/runbook.md#sluglinedrift

      - alert: SluglineFeedSilent
        expr: >-
          sum by (job) (rate(slugline_batch_size_sum{job="slugline"}[15m])) == 0
          and sum by (job) (slugline_lag_records{job="slugline"}) == 0
          and max by (job) (slugline_ready{job="slugline"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workers are ready, but no headline has arrived for 30 minutes.
          runbook: docs/operations/runbook.md#sluglinefeedsilent

      - alert: SluglineUncertainRising
        expr: >-
          sum by (job) (increase(slugline_uncertain_total{job="slugline"}[30m]))
          / (sum by (job) (increase(slugline_batch_size_sum{job="slugline"}[30m])) >= 200)
          - sum by (job) (increase(slugline_uncertain_total{job="slugline"}[1d] offset 30m))
          / sum by (job) (increase(slugline_batch_size_sum{job="slugline"}[1d] offset 30m))
          > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The uncertain fraction is {{ $value | humanize }} above that of the previous day.
          runbook: docs/operations/runbook.md#sluglineuncertainrising

      - alert: SluglineUnknownLabelSettings
        expr: >-
          max by (job) (
            slugline_unknown_label_settings{job="slugline"}
            or slugline_unknown_label_settings{job="slugline-serve"}
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: worker.labels names a label that the live model lacks.
          runbook: docs/operations/runbook.md#sluglineunknownlabelsettings

      - alert: SluglineJobFailed
        expr: >-
          time() - max by (job) (
            slugline_trainer_last_failure_timestamp_seconds{job="slugline-trainer"} > 0
          ) < 3600
        for: 0m
        labels: {severity: warning}
        annotations:
          summary: A training job failed {{ $value | humanizeDuration }} ago.
          runbook: docs/operations/runbook.md#sluglinejobfailed

      - alert: SluglineServiceNotReady
        expr: >-
          up{job="slugline-trainer"} == 0
          or slugline_trainer_ready{job="slugline-trainer"} == 0
          or up{job="slugline-serve"} == 0
          or slugline_ready{job="slugline-serve"} == 0
          or up{job="slugline-console"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} is not ready, or does not answer."
          runbook: docs/operations/runbook.md#sluglineservicenotready

      - alert: SluglineRequestsFailing
        expr: >-
          sum by (job) (rate(slugline_serve_requests_total{job="slugline-serve",status=~"429|5.."}[5m]))
          > 0.01 * sum by (job) (rate(slugline_serve_requests_total{job="slugline-serve"}[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than one HTTP request in a hundred gets status 429 or 5xx.
          runbook: docs/operations/runbook.md#sluglinerequestsfailing

      - alert: SluglineLowLiveAccuracy
        expr: >-
          max by (job, version) (slugline_live_accuracy_alarm{job="slugline-console"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The live accuracy of {{ $labels.version }} is below console.min_accuracy.
          runbook: docs/operations/runbook.md#sluglinelowliveaccuracy
