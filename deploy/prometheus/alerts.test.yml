# promtool test rules alerts.test.yml
# Each test has a series that must fire the alert, and one close to it that must not.
rule_files: [alerts.yml]
evaluation_interval: 15s

tests:
  - interval: 10s
    input_series:
      - { series: 'lpel_latency_seconds_count{job_name="slow"}', values: 0+1000x60 }
      - { series: 'lpel_records_over_target_total{job_name="slow"}', values: 0+50x60 }
      - { series: 'lpel_latency_seconds_count{job_name="within"}', values: 0+1000x60 }
      - { series: 'lpel_records_over_target_total{job_name="within"}', values: 0+9x60 }
      - { series: 'lpel_latency_seconds_count{job_name="idle"}', values: 100x60 }
      - { series: 'lpel_records_over_target_total{job_name="idle"}', values: 100x60 }
    alert_rule_test:
      - { alertname: LpelTargetMissed, eval_time: 1m, exp_alerts: [] }
      - alertname: LpelTargetMissed
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job_name: slow, severity: warning }
            exp_annotations: { summary: slow is over its latency target for 5% of records. }

  - interval: 10s
    input_series:
      - { series: 'lpel_records_offered_total{job_name="behind"}', values: 0+1000x60 }
      - { series: 'lpel_records_finished_total{job_name="behind"}', values: 0+800x60 }
      - { series: 'lpel_backlog_records{job_name="behind"}', values: 0+200x60 }
      - { series: 'lpel_records_offered_total{job_name="draining"}', values: 50000+1000x60 }
      - { series: 'lpel_records_finished_total{job_name="draining"}', values: 0+1200x60 }
      - { series: 'lpel_backlog_records{job_name="draining"}', values: 50000-200x60 }
    alert_rule_test:
      - { alertname: LpelBacklogGrowing, eval_time: 1m, exp_alerts: [] }
      - alertname: LpelBacklogGrowing
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job_name: behind, severity: warning }
            exp_annotations: { summary: "behind is over 10 s behind, and falls back by 20 records a second." }

  - interval: 10s
    input_series:
      - { series: 'lpel_records_in_flight{job_name="stuck"}', values: 12x60 }
      - { series: 'lpel_records_finished_total{job_name="stuck"}', values: 500x60 }
      - { series: 'lpel_records_in_flight{job_name="idle"}', values: 0x60 }
      - { series: 'lpel_records_finished_total{job_name="idle"}', values: 500x60 }
    alert_rule_test:
      - { alertname: LpelJobStalled, eval_time: 4m, exp_alerts: [] }
      - alertname: LpelJobStalled
        eval_time: 7m
        exp_alerts:
          - exp_labels: { job_name: stuck, severity: critical }
            exp_annotations: { summary: "stuck has records in flight, but has finished none for over five minutes." }

  - interval: 1m
    input_series:
      - { series: 'lpel_records_dropped_total{job_name="camera"}', values: 0x9 40x20 }
      - { series: 'lpel_records_dropped_total{job_name="brief"}', values: _x10 7x5 stale }
      - { series: 'lpel_records_dropped_total{job_name="lossless"}', values: 0x30 }
    alert_rule_test:
      - { alertname: LpelRecordsDropped, eval_time: 8m, exp_alerts: [] }
      - alertname: LpelRecordsDropped
        eval_time: 12m
        exp_alerts:
          - exp_labels: { job_name: camera, severity: warning }
            exp_annotations: { summary: "camera has dropped records, because its source outran it." }
          - exp_labels: { job_name: brief, severity: warning }
            exp_annotations: { summary: "brief has dropped records, because its source outran it." }
      - { alertname: LpelRecordsDropped, eval_time: 20m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'lpel_cores_lost_total{instance="a:9464"}', values: 0x4 2x25 }
      - { series: 'lpel_cores_lost_total{instance="b:9464"}', values: 3x30 }
    alert_rule_test:
      - alertname: LpelCoresLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: "a:9464", severity: warning }
            exp_annotations: { summary: "a:9464 has lost cores in the last ten minutes." }
      - { alertname: LpelCoresLost, eval_time: 20m, exp_alerts: [] }

  - interval: 10s
    input_series:
      - { series: 'up{job="lpel", instance="a:9464"}', values: 1x5 0x30 }
      - { series: 'up{job="lpel", instance="b:9464"}', values: 1x15 0x2 1x20 }
    alert_rule_test:
      - alertname: LpelInstanceDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { job: lpel, instance: "a:9464", severity: critical }
            exp_annotations: { summary: "a:9464 does not answer." }
