import pytest

from smoke.rig.webhook import Webhook


@pytest.fixture
def webhooks():
    made = []
    yield lambda: made.append(Webhook()) or made[-1]
    for each in made:
        each.close()


@pytest.fixture
def hook(webhooks):
    return webhooks()


@pytest.fixture
def hooked(fleet, hook):
    """Return a fleet with one receiver, `hook`."""
    fleet.call("add-receiver", name="hook", url=hook.url)
    return fleet
