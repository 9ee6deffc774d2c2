"""All that an agent needs to join the bus: a stock client, and the variables that it was given."""

import os

import nats
from nats.aio.client import Client


async def connect() -> Client:
    return await nats.connect(
        os.environ["NATS_URL"],
        # A path, so that each reconnection reads the renewed file.
        user_credentials=os.environ["NATS_CREDS"],
        inbox_prefix=os.environ["COTAL_INBOX"],
        max_reconnect_attempts=-1,
    )
