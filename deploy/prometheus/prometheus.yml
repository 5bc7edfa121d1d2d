global:
  # A governor acts within a second, so a longer interval would hide what it does.
  scrape_interval: 2s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: lpel
    file_sd_configs:
      - files: [targets.yml]
