"""The durable rows, in one JetStream key-value bucket. Start with `table.py` and `rows.py`."""
