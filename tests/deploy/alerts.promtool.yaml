# For `promtool test rules`, and for test_alerts.py. Samples are a minute apart, and each check
# lists every alert that fires.
rule_files: [../../deploy/chart/alerts.yaml]

tests:
  - name: a busy worker, an idle one and a passing upset raise nothing
    interval: 1m
    input_series:
      - &ready {series: 'slugline_ready{job="slugline",instance="a"}', values: 1x30}
      - {series: 'up{job="slugline",instance="a"}', values: 1x30}
      - {series: 'slugline_lag_records{job="slugline",instance="a"}', values: 500x30}
      - {series: 'slugline_lag_seconds{job="slugline",instance="a"}', values: 1x14 300x5 1x9}
      - {series: 'slugline_batch_size_count{job="slugline",instance="a"}', values: 0+60x30}
      - &results {series: 'slugline_batch_size_sum{job="slugline",instance="a"}', values: 0+1000x30}
      - {series: 'slugline_dead_letters_total{job="slugline",instance="a"}', values: 0+9x30}
      - {series: 'slugline_delivery_failures_total{job="slugline",instance="a"}', values: 0x15 3x14}
      - {series: 'slugline_tombstones_total{job="slugline",instance="a"}', values: 0+500x30}
      - {series: 'slugline_expired_records_total{job="slugline",instance="a"}', values: '0x30'}
      - {series: 'slugline_input_resets_total{job="slugline",instance="a"}', values: '0x30'}
      - {series: 'slugline_release_refused{job="slugline",instance="a"}', values: '0x30'}
      - {series: 'slugline_drift{job="slugline",instance="a",signal="labels"}', values: 0.9x30}
      - {series: 'slugline_model{job="slugline",instance="a",version="old"}', values: '0x30'}
      - {series: 'slugline_model{job="slugline",instance="a",version="new",engine="x"}', values: 2x30}
      - {series: 'slugline_model{job="slugline",instance="b",version="new",engine="y"}', values: 1x30}
      - {series: 'slugline_ready{job="slugline",instance="b"}', values: 1x17 0x2 1x9}
      - {series: 'slugline_lag_records{job="slugline",instance="b"}', values: '0x30'}
      - {series: 'slugline_batch_size_count{job="slugline",instance="b"}', values: '0x30'}
      - {series: 'up{job="another",instance="c"}', values: '0x30'}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
      - {expr: *firing, eval_time: 30m}

  - name: there is no worker at all
    interval: 1m
    input_series:
      - {series: 'slugline_ready{job="another",instance="a"}', values: 1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 5m
        exp_samples: &no_worker [{labels: '{alertname="SluglineNoWorkerReady"}', value: 1}]

  - name: the only worker waits for a first promotion
    interval: 1m
    input_series:
      - {series: 'slugline_ready{job="slugline",instance="a"}', values: 0x7 1x5}
    promql_expr_test:
      - {expr: *firing, eval_time: 7m, exp_samples: *no_worker}
      - {expr: *firing, eval_time: 8m}

  - name: of three workers, one is not ready and one does not answer
    interval: 1m
    input_series:
      - *ready
      - {series: 'slugline_ready{job="slugline",instance="b"}', values: '0x30'}
      - {series: 'up{job="slugline",instance="c"}', values: '0x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m}
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="SluglineWorkerNotReady"}', value: 2}]

  - name: a worker stops delivering while records wait
    interval: 1m
    input_series:
      - *ready
      - {series: 'slugline_lag_records{job="slugline",instance="a"}', values: 5+100x30}
      - {series: 'slugline_batch_size_count{job="slugline",instance="a"}', values: 0+60x5 300x24}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m}
      - expr: *firing
        eval_time: 16m
        exp_samples: [{labels: '{alertname="SluglineStalled"}', value: 1}]

  - name: one worker of two is minutes behind
    interval: 1m
    input_series:
      - *ready
      - {series: 'slugline_lag_seconds{job="slugline",instance="a"}', values: '0x30'}
      - {series: 'slugline_lag_seconds{job="slugline",instance="b"}', values: 61+1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m}
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="SluglineFallingBehind"}', value: 1}]

  - name: deliveries keep failing
    interval: 1m
    input_series:
      - *ready
      - {series: 'slugline_delivery_failures_total{job="slugline",instance="a"}', values: 0+1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m}
      - expr: *firing
        eval_time: 11m
        exp_samples: [{labels: '{alertname="SluglineDeliveryFailing"}', value: 1}]

  - name: two records in a hundred are dead letters
    interval: 1m
    input_series:
      - *ready
      - *results
      - &dead {series: 'slugline_dead_letters_total{job="slugline",instance="a"}', values: 0+20x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m}
      - &dead_letters
        expr: *firing
        eval_time: 11m
        exp_samples: [{labels: '{alertname="SluglineDeadLetters"}', value: 1}]

  - name: every record is a dead letter
    interval: 1m
    input_series:
      - *ready
      - *dead
      - {series: 'slugline_batch_size_sum{job="slugline",instance="a"}', values: '0x30'}
    promql_expr_test: [*dead_letters]

  - name: every record is a tombstone
    interval: 1m
    input_series:
      - *ready
      - {series: 'slugline_tombstones_total{job="slugline",instance="a"}', values: 0+20x30}
      - {series: 'slugline_batch_size_sum{job="slugline",instance="a"}', values: '0x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m}
      - expr: *firing
        eval_time: 11m
        exp_samples: [{labels: '{alertname="SluglineOnlyTombstones"}', value: 1}]

  - name: retention deletes records that a running worker has not read
    interval: 1m
    input_series:
      - &ready_for_long {series: 'slugline_ready{job="slugline",instance="a"}', values: 1x140}
      - {series: 'slugline_expired_records_total{job="slugline",instance="a"}', values: 0x69 4000x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 69m}
      - expr: *firing
        eval_time: 70m
        exp_samples: &expired [{labels: '{alertname="SluglineRecordsExpired"}', value: 1}]
      - {expr: *firing, eval_time: 131m}

  - name: a worker finds expired records before its first scrape
    interval: 1m
    input_series:
      - *ready_for_long
      - {series: 'slugline_expired_records_total{job="slugline",instance="a"}', values: 4000x140}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: *expired}
      - {expr: *firing, eval_time: 61m}

  - name: the input topic is recreated, and later truncated
    interval: 1m
    input_series:
      - *ready_for_long
      - series: 'slugline_input_resets_total{job="slugline",instance="a",reason="recreated"}'
        values: 0x4 4x135
      - series: 'slugline_input_resets_total{job="slugline",instance="a",reason="truncated"}'
        values: 0x99 1x40
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 5m
        exp_samples: &reset [{labels: '{alertname="SluglineInputReset"}', value: 1}]
      - {expr: *firing, eval_time: 70m}
      - {expr: *firing, eval_time: 100m, exp_samples: *reset}

  - name: a label topic is missing
    interval: 1m
    input_series:
      - *ready
      - *results
      - series: 'slugline_dead_letters_total{job="slugline",instance="a",reason="no_label_topic"}'
        values: 0+100x30
    promql_expr_test:
      - {expr: *firing, eval_time: 0m}
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="SluglineLabelTopicFailing"}', value: 1}]

  - name: one worker refuses a release that another loads
    interval: 1m
    input_series:
      - *ready
      - {series: 'slugline_release_refused{job="slugline",instance="a"}', values: 1x30}
      - {series: 'slugline_model{job="slugline",instance="a",version="old"}', values: 1x30}
      - {series: 'slugline_model{job="slugline",instance="b",version="new"}', values: 1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 14m
        exp_samples: [&refused {labels: '{alertname="SluglineReleaseRefused"}', value: 1}]
      - expr: *firing
        eval_time: 15m
        exp_samples: [*refused, {labels: '{alertname="SluglineMixedVersions"}', value: 1}]

  - name: two workers see one signal drift
    interval: 1m
    input_series:
      - *ready
      - {series: 'slugline_drift{job="slugline",instance="a",signal="labels"}', values: 1.2x30}
      - {series: 'slugline_drift{job="slugline",instance="b",signal="labels"}', values: 1.4x30}
      - {series: 'slugline_drift{job="slugline",instance="a",signal="unknown"}', values: 0.3x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 15m
        exp_samples: [{labels: '{alertname="SluglineDrift"}', value: 1}]

  - name: a feed grows uncertain, and later falls silent
    interval: 1m
    input_series:
      - {series: 'slugline_ready{job="slugline",instance="a"}', values: 1x240}
      - {series: 'slugline_lag_records{job="slugline",instance="a"}', values: '0x240'}
      - {series: 'slugline_batch_size_sum{job="slugline",instance="a"}', values: 0+100x180 18000x59}
      - {series: 'slugline_uncertain_total{job="slugline",instance="a"}', values: 0+10x119 1200+40x60 3600x59}
    promql_expr_test:
      - {expr: *firing, eval_time: 120m}
      - expr: *firing
        eval_time: 155m
        exp_samples: [{labels: '{alertname="SluglineUncertainRising"}', value: 1}]
      - expr: *firing
        eval_time: 215m
        exp_samples: [{labels: '{alertname="SluglineFeedSilent"}', value: 1}]

  - name: the other services are healthy, fail, and recover
    interval: 1m
    input_series:
      - {series: 'slugline_ready{job="slugline",instance="a"}', values: 1x90}
      - {series: 'slugline_unknown_label_settings{job="slugline",instance="a"}', values: 0x19 1x29 0x40}
      - {series: 'slugline_trainer_last_failure_timestamp_seconds{job="slugline-trainer"}', values: 0x19 1200x70}
      - {series: 'slugline_trainer_ready{job="slugline-trainer"}', values: 1x19 0x29 1x40}
      - {series: 'slugline_ready{job="slugline-serve"}', values: 1x19 0x29 1x40}
      - {series: 'slugline_serve_requests_total{job="slugline-serve",status="200"}', values: 0+1000x90}
      - {series: 'slugline_serve_requests_total{job="slugline-serve",status="422"}', values: 0+100x90}
      - {series: 'slugline_serve_requests_total{job="slugline-serve",status="429"}', values: 0x19 0+50x29 1450x40}
      - {series: 'slugline_live_accuracy_alarm{job="slugline-console",version="v"}', values: 0x19 1x29 0x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 19m}
      - expr: *firing
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="SluglineUnknownLabelSettings"}', value: 1}
          - {labels: '{alertname="SluglineJobFailed"}', value: 1}
          - {labels: '{alertname="SluglineServiceNotReady"}', value: 2}
          - {labels: '{alertname="SluglineRequestsFailing"}', value: 1}
          - {labels: '{alertname="SluglineLowLiveAccuracy"}', value: 1}
      - {expr: *firing, eval_time: 85m}
