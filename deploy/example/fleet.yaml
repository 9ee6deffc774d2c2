# A dispatcher and three workers that talk over NATS. `python` must have this project installed.
apiVersion: cotal/v1
kind: Fleet
name: example

defaults:
  env: {PYTHONUNBUFFERED: 1}
  restartLimit: {count: 5, window: 1m}

agents:
  worker:
    command: [python, worker.py]
    replicas: 3
    subscribe: [jobs.>]
    ready: {reported: true}
    stalledAfter: 1m
    cleanup: test ! -e "$COTAL_NAME.locked" || { echo the workspace is locked; exit 1; }

  dispatcher:
    command: [python, dispatcher.py]
    after: [worker]
    publish: [jobs.square]
    ready: {broker: true}
