# compose.yaml mounts this in the place of targets.yml.
- targets: ["lpel:9464"]
