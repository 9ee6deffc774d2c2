# A dispatcher and three workers that talk over NATS. `python` must have nats-py, as this project's does.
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
    ready: {log: waiting for jobs}
    cleanup: test ! -e "$COTAL_NAME.locked" || { echo the workspace is locked; exit 1; }

  dispatcher:
    command: [python, dispatcher.py]
    after: [worker]
    publish: [jobs.square]
    ready: {broker: true}
