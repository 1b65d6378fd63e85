apiVersion: 1
providers:
  - name: outrigger
    type: file
    options: {path: /etc/grafana/dashboards}
