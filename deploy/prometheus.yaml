# Save a caller key that has `admin: true` as probity-admin-key, beside this file, then:
#   prometheus --config.file=deploy/prometheus.yaml
# `probity demo --serve` accepts any text as the key. A relative path is resolved against this file's directory.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: probity
    authorization:
      credentials_file: probity-admin-key
    # List each replica, and never a load balancer: a replica reports only the counters of its own workers.
    static_configs:
      - targets: ["127.0.0.1:8080"]
    # In Kubernetes, replace static_configs with this. Prometheus needs permission to list and watch pods.
    # kubernetes_sd_configs:
    #   - role: pod
    #     namespaces: {names: [default]}
    #     selectors: [{role: pod, label: app=probity}]
    # relabel_configs:
    #   - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: http, action: keep}
