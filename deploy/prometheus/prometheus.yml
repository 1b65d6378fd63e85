global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: outrigger
    dns_sd_configs: # every container that answers to this name
      - {names: [proxy], type: A, port: 9128, refresh_interval: 5s}
