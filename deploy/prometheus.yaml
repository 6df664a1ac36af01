global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

# Compose resolves a name to the address of every replica, and to none if the service is stopped.
scrape_configs:
  - job_name: slugline
    dns_sd_configs:
      - {names: [workers], type: A, port: 9400}
  - job_name: slugline-trainer
    dns_sd_configs:
      - {names: [trainers], type: A, port: 9400}
  - job_name: slugline-serve
    dns_sd_configs:
      - {names: [serve], type: A, port: 8000}
  - job_name: slugline-console
    dns_sd_configs:
      - {names: [console], type: A, port: 8080}
