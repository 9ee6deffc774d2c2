"""Jobs and queues, on top of the slots: a shard is an alias that is launched once."""
