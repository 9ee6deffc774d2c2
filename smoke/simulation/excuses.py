"""What the design cannot prevent. Each case is narrow, shows in the trace, and is counted.

An excuse is granted on what really happened (`losses.py`, `leases.py`) and on what the manager
could know (`views.py`), never on what the product has concluded. `test_excuses.py` plays each
case, and for each rule that has one, a case just outside it which a mutant must fail.
"""

from enum import Enum


class Excuse(Enum):
    LATE_TAKEOVER = (
        "The taker read the slot, then saw that the lease had expired, and the owner renewed it "
        "before the write landed. A CAS covers the slot alone, not the lease too."
    )
    RENEWAL_LOST = (
        "A takeover came early: the store lost renewals that the taker had yet to see, and it "
        "could not know of the loss. By the lease that was left, the takeover was due."
    )
    RETURN_LOST = (
        "An evicted host came back, and the store lost its renewals before the deciding host had "
        "seen them. To that one, it is evicted still."
    )
    EVICTED_UNSEEN = (
        "A name runs twice: the store lost its row, and its host is evicted, so nobody waits to "
        "hear what runs there."
    )
    LOSS_UNSEEN = (
        "The store lost a launch, but not the deciding host's lease, and that host had read no "
        "declaration of the loss. So it could not know."
    )
    JOB_FORGOTTEN = (
        "A `never` agent ran again: the store lost the row which said that it had run, and its "
        "seat had been forgotten."
    )
    REQUEST_LOST = (
        "The store lost the spec that stopped or restarted a lifecycle, and the retirement went "
        "on. So that lifecycle ends, and may stay down, though the spec that is left wants it."
    )
    ROW_LOST_UNDER_STOP = (
        "The store lost a lifecycle's row while a stop of it was under way, so the stop found the "
        "name free."
    )
    RETIREMENT_LOST = (
        "The store lost a retirement that had removed the credential's file and done nothing "
        "else, and no host noticed the loss. So the agent runs on without that file."
    )
    ORPHAN_CREDENTIAL = (
        "The store lost the row of a lifecycle that had a credential and never a process. "
        "Nothing else names it, so it is not revoked."
    )
    EVERY_CLOCK_FAST = (
        "An entry was pruned early by a manager whose own clock, and that of every server which "
        "it had heard, had been fast ever since it started. To it, that much time had passed."
    )
