"""The durable rows, in one JetStream key-value bucket."""
