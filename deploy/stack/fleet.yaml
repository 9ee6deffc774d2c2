# A web shop: gunicorn, Celery and Redis. docs/from-supervisord.md sets it up.
# To deploy, point /srv/shop/current at a new release, and run:
#   cotal apply -f /srv/shop/current/fleet.yaml
apiVersion: cotal/v1
kind: Fleet
name: shop

defaults:
  envFile: /srv/shop/shop.env

agents:
  redis:
    command: redis-server --bind 127.0.0.1 --port 6380 --appendonly yes
    # It uses neither the release nor the settings, so a deploy leaves it running.
    cwd: /srv/shop/data
    envFile: []
    ready: {log: Ready to accept connections}

  migrate:
    command: /srv/shop/venv/bin/python manage.py migrate
    oneShot: true

  web:
    command: /srv/shop/venv/bin/gunicorn --workers 2 --no-control-socket shop:web
    replicas: 2
    after: [redis, migrate]
    sockets: ["127.0.0.1:8000"]  # The port stays open while gunicorn is replaced.
    ready: {http: /health}
    stopScope: main
    grace: 35s                   # gunicorn gives its requests 30 s.

  worker:
    command: /srv/shop/venv/bin/celery -A shop worker -c 2 -l info -n "$COTAL_NAME@%h"
    replicas: 2
    after: [redis, migrate]
    ready: {log: '@\S+ ready\.'}
    stopScope: main              # Celery's children would die of a SIGTERM, in mid-task.
    grace: 10m                   # This is longer than the longest task.

  report:
    command: /srv/shop/venv/bin/python manage.py report
    after: [migrate]
    schedule: "0 6 * * *"
    timeZone: Europe/Berlin
