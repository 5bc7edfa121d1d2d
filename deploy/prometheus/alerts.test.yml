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

  - interval: 1m
    input_series:
      - { series: 'lpel_checkpoint_age_seconds{job_name="stuck"}', values: 0+60x20 }
      - { series: 'lpel_checkpoint_interval_seconds{job_name="stuck"}', values: 1x20 }
      - { series: 'lpel_records_since_checkpoint{job_name="stuck"}', values: 500x20 }
      - { series: 'lpel_checkpoint_age_seconds{job_name="idle"}', values: 0+60x20 }
      - { series: 'lpel_checkpoint_interval_seconds{job_name="idle"}', values: 1x20 }
      - { series: 'lpel_records_since_checkpoint{job_name="idle"}', values: 0x20 }
      - { series: 'lpel_checkpoint_age_seconds{job_name="hourly"}', values: 0+60x20 }
      - { series: 'lpel_checkpoint_interval_seconds{job_name="hourly"}', values: 3600x20 }
      - { series: 'lpel_records_since_checkpoint{job_name="hourly"}', values: 500x20 }
    alert_rule_test:
      - { alertname: LpelCheckpointOverdue, eval_time: 8m, exp_alerts: [] }
      - alertname: LpelCheckpointOverdue
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job_name: stuck, severity: warning }
            exp_annotations: { summary: "stuck has had no checkpoint for 15m 0s." }

  - interval: 1m
    input_series:
      - { series: 'lpel_stage_watermark_lag_seconds{job_name="stuck", index="1", stage="totals"}', values: 60+60x20 }
      - { series: 'lpel_stage_watermark_allowance_seconds{job_name="stuck", index="1", stage="totals"}', values: 65x20 }
      - { series: 'lpel_stage_watermark_lag_seconds{job_name="stuck", index="2", stage="daily"}', values: 60+60x20 }
      - { series: 'lpel_stage_watermark_allowance_seconds{job_name="stuck", index="2", stage="daily"}', values: 86400x20 }
      - { series: 'lpel_records_in_total{job_name="stuck"}', values: 0+100x20 }
      - { series: 'lpel_stage_watermark_lag_seconds{job_name="silent", index="1", stage="totals"}', values: 60+60x20 }
      - { series: 'lpel_stage_watermark_allowance_seconds{job_name="silent", index="1", stage="totals"}', values: 65x20 }
      - { series: 'lpel_records_in_total{job_name="silent"}', values: 100x20 }
      - { series: 'lpel_stage_watermark_lag_seconds{job_name="catching up", index="1", stage="totals"}', values: 9000-200x20 }
      - { series: 'lpel_stage_watermark_allowance_seconds{job_name="catching up", index="1", stage="totals"}', values: 65x20 }
      - { series: 'lpel_records_in_total{job_name="catching up"}', values: 0+100x20 }
    alert_rule_test:
      - { alertname: LpelWatermarkStalled, eval_time: 8m, exp_alerts: [] }
      - alertname: LpelWatermarkStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job_name: stuck, index: "1", stage: totals, severity: warning }
            exp_annotations: { summary: "stuck takes records, but event time stands still in totals." }

  - interval: 1m
    input_series:
      - { series: 'lpel_deadline_remaining_seconds{job_name="late"}', values: 600-60x15 }
      - { series: 'lpel_deadline_slack_seconds{job_name="late"}', values: 20 -300x14 }
      - { series: 'lpel_deadlines_missed_total{job_name="late"}', values: 0x10 1x4 }
      - { series: 'lpel_deadline_remaining_seconds{job_name="timely"}', values: 1200-60x15 }
      - { series: 'lpel_deadline_slack_seconds{job_name="timely"}', values: 20x15 }
      - { series: 'lpel_deadlines_missed_total{job_name="timely"}', values: 0x15 }
    alert_rule_test:
      - alertname: LpelDeadlineAtRisk
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job_name: late, severity: warning }
            exp_annotations: { summary: "late is expected to miss its deadline." }
      - { alertname: LpelDeadlineMissed, eval_time: 5m, exp_alerts: [] }
      - { alertname: LpelDeadlineAtRisk, eval_time: 12m, exp_alerts: [] }
      - alertname: LpelDeadlineMissed
        eval_time: 12m
        exp_alerts:
          - exp_labels: { job_name: late, severity: warning }
            exp_annotations: { summary: "late has missed its deadline." }

  - interval: 1m
    input_series:
      - { series: 'lpel_job_restarts_total{job_name="broken"}', values: 0x19 3 7x79 }
      - { series: 'lpel_jobs_given_up_total{job_name="broken"}', values: 0x21 1x78 }
      - { series: 'lpel_job_restarts_total{job_name="recovered"}', values: 0x19 1x80 }
      - { series: 'lpel_jobs_given_up_total{job_name="recovered"}', values: 0x100 }
    alert_rule_test:
      - alertname: LpelJobRestarting
        eval_time: 21m
        exp_alerts:
          - exp_labels: { job_name: broken, severity: warning }
            exp_annotations: { summary: "broken keeps being restarted. `lpel jobs` gives the causes." }
      - { alertname: LpelJobGivenUp, eval_time: 21m, exp_alerts: [] }
      - alertname: LpelJobGivenUp
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job_name: broken, severity: critical }
            exp_annotations: { summary: "The detached job broken has failed, and will not be restarted." }
      - { alertname: LpelJobGivenUp, eval_time: 95m, exp_alerts: [] }
