# Three equal peers that drain a backlog, and review each other's work.
# `python` must have this project installed.
#
#   cotal up -f fleet.yaml
#   for n in 1 2 3 4 5 6; do cotal task add "chapter $n" --needs prose --scope "chapter-$n.txt"; done
#   cotal top    # `t` shows the tasks. Kill a peer's process, and another takes its task.
apiVersion: cotal/v1
kind: Fleet
name: backlog

agents:
  peer:
    command: [python, peer.py]
    replicas: 3
    capabilities: [prose]
    description: Writes chapters, and reviews the others'.
    ready: {reported: true}
    env: {PYTHONUNBUFFERED: 1}
