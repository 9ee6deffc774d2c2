"""What the design cannot prevent. Each case is narrow, shows in the trace, and is counted."""

from enum import Enum


class Excuse(Enum):
    LATE_TAKEOVER = (
        "The owner renewed its lease after the taker's last look, and before its write landed. "
        "A CAS covers the slot alone, not the lease too."
    )
    JOB_FORGOTTEN = (
        "A `never` job ran again, because the store lost the only row which said that it had run."
    )
    EVICTED_UNSEEN = (
        "A name runs twice: the store lost its row, and its host is evicted, so nobody waits to "
        "hear what runs there."
    )
    LOSS_UNSEEN = (
        "The store went back, but no lease that a serving host knew it had written did, so "
        "that host could not know."
    )
    RENEWAL_LOST = (
        "An opted-in takeover came early: the store lost a renewal that the taker had yet to see, "
        "so the silence seemed longer than it was."
    )
    RETURN_LOST = (
        "An evicted host came back, and the store lost its renewals before the others had seen "
        "them. To those, it is evicted still."
    )
    INTENT_LOST = (
        "The store lost a stop, a restart or a retirement that was under way, so the command's "
        "answer, or the steps that were already taken, are at odds with the spec."
    )
    ORPHAN_CREDENTIAL = (
        "The store lost the row of a lifecycle that had a credential and never a process. "
        "Nothing else names it, so it is not revoked."
    )
