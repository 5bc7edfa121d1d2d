apiVersion: 1
providers:
  - name: lpel
    type: file
    options:
      path: /etc/grafana/dashboards
