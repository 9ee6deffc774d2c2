import subprocess
import sys

REPLACING_CONNECTIONS = """
import weakref
from cotal import collector

with collector.loading():
    pass

class Cycle:
    def __init__(self, parts):
        self.parts = [self, *([] for _ in range(parts))]

uncollected, oldest = weakref.WeakKeyDictionary(), 0
for made in range(0, 1_000_000, 50_000):
    connection = Cycle(5000)
    uncollected[connection] = made
    for _ in range(450):
        Cycle(100)
    oldest = max(oldest, made - min(uncollected.values()))
print(oldest)
"""


def test_a_cycle_that_has_lived_long_is_collected_about_as_soon_as_by_default():
    """Like a replaced connection. Its age is counted in objects made since, not in time."""
    oldest = subprocess.check_output([sys.executable, "-c", REPLACING_CONNECTIONS])
    assert int(oldest) <= 200_000
