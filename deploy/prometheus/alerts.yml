groups:
  - name: lpel
    rules:
      # Counted against the target itself, so it does not depend on the histogram's buckets.
      - alert: LpelTargetMissed
        expr: rate(lpel_records_over_target_total[1m]) / rate(lpel_latency_seconds_count[1m]) > 0.01
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job_name }} is over its latency target for {{ $value | humanizePercentage }} of records."

      - alert: LpelBacklogGrowing
        expr: |
          deriv(lpel_backlog_records[2m]) > 0.01 * rate(lpel_records_offered_total[2m])
          and lpel_backlog_records > 10 * rate(lpel_records_finished_total[2m])
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job_name }} is over 10 s behind, and falls back by {{ $value | humanize }} records a second."

      # A job that is stuck finishes no late records, and a source that is held back adds no backlog.
      - alert: LpelJobStalled
        expr: lpel_records_in_flight > 0 and rate(lpel_records_finished_total[1m]) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job_name }} has records in flight, but has finished none for over five minutes."

      # increase() cannot see what a job dropped before its first scrape.
      - alert: LpelRecordsDropped
        expr: |
          increase(lpel_records_dropped_total[5m]) > 0
          or (lpel_records_dropped_total > 0 unless last_over_time(lpel_records_dropped_total[1h] offset 5m))
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job_name }} has dropped records, because its source outran it."

      - alert: LpelCoresLost
        expr: increase(lpel_cores_lost_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has lost cores in the last ten minutes."

      # A job takes no checkpoint while no records come, so the age alone says nothing.
      - alert: LpelCheckpointOverdue
        expr: |
          lpel_checkpoint_age_seconds > 3 * lpel_checkpoint_interval_seconds + 300
          and lpel_records_since_checkpoint > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job_name }} has had no checkpoint for {{ $value | humanizeDuration }}."

      # A lag that grows as fast as the clock is that of a watermark that stands still.
      - alert: LpelWatermarkStalled
        expr: |
          lpel_stage_watermark_lag_seconds > lpel_stage_watermark_allowance_seconds + 300
          and deriv(lpel_stage_watermark_lag_seconds[5m]) > 0.9
          and ignoring (index, stage) rate(lpel_records_in_total[5m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job_name }} takes records, but event time stands still in {{ $labels.stage }}."

      - alert: LpelDeadlineAtRisk
        expr: lpel_deadline_slack_seconds < 0 and lpel_deadline_remaining_seconds > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job_name }} is expected to miss its deadline."

      - alert: LpelDeadlineMissed
        expr: |
          increase(lpel_deadlines_missed_total[5m]) > 0
          or (lpel_deadlines_missed_total > 0 unless last_over_time(lpel_deadlines_missed_total[1h] offset 5m))
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job_name }} has missed its deadline."

      - alert: LpelJobRestarting
        expr: increase(lpel_job_restarts_total[15m]) > 2.5
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job_name }} keeps being restarted. `lpel jobs` gives the causes."

      - alert: LpelJobGivenUp
        expr: |
          increase(lpel_jobs_given_up_total[1h]) > 0
          or (lpel_jobs_given_up_total > 0 unless last_over_time(lpel_jobs_given_up_total[1d] offset 1h))
        labels:
          severity: critical
        annotations:
          summary: "The detached job {{ $labels.job_name }} has failed, and will not be restarted."

      - alert: LpelInstanceDown
        expr: up{job="lpel"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} does not answer."
