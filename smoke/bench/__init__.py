"""The product, supervisord, pm2 and the bare floor, measured from outside in one run."""
