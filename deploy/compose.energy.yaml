# Lets the instance measure its host's energy. After installing 90-lpel.rules on the host:
#   LPEL_GID=$(getent group lpel | cut -d: -f3) docker compose -f compose.yaml -f compose.energy.yaml up
services:
  lpel:
    # Docker masks this folder at its own path, even if it is mounted there.
    volumes: ["/sys/devices/virtual/powercap:/host/powercap:ro"]
    group_add: ["${LPEL_GID:?set LPEL_GID to the number of the host's group lpel}"]
