# For a manager with `metrics_port = 9464`. The rules expect the job's name to be `cotal`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: cotal
    static_configs:
      - targets: ["127.0.0.1:9464"]
