"""Commands about one-shot jobs and their queues."""
