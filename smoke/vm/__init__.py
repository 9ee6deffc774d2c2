"""Tests in a Debian guest, with a real systemd and real power cuts. `make test-vm` runs them."""
