"""Reading the replies of a stream's API."""

import json
import sys

from cotal_manager.store.stream import parse_reply


def test_the_names_in_a_listing_are_not_kept():
    subjects = {f"$KV.cotal_main.slot.listed-{number}": 1 for number in range(10_000)}
    listing = json.dumps({"state": {"subjects": subjects}}).encode()
    parsed = parse_reply(listing)["state"]["subjects"]
    own = {name.encode().decode(): 1 for name in subjects}
    assert parsed == own
    assert set(map(sys.getrefcount, parsed)) == set(map(sys.getrefcount, own))
