"""Faults in `features/invitations/`, and in the joining home's side of it."""

from smoke.mutants.mutant import MANAGER, Mutant

FEATURE = f"{MANAGER}/features/invitations"
INVITATIONS = "smoke/features/invitations/test_invitations.py::test_"
LADDER = "smoke/features/invitations/test_invitation_ladder.py::test_"
ONLY_REDEEMS = INVITATIONS + "the_broker_lets_an_invitation_do_nothing_but_redeem_itself"

MUTANTS = [
    Mutant(
        "an-invitation-may-publish-anywhere",
        f"{FEATURE}/commands.py",
        "ttl_s, publish, subscribe)",
        'ttl_s, [">"], subscribe)',
        ONLY_REDEEMS,
    ),
    Mutant(
        "an-invitation-is-answered-in-any-inbox",
        f"{FEATURE}/listener.py",
        "is_call and to_own_inbox and",
        "is_call and",
        ONLY_REDEEMS,
    ),
    Mutant(
        "a-second-home-redeems-an-invitation",
        f"{FEATURE}/commands.py",
        "elif row.redeemed_by != request.public_key:",
        "elif False:",
        INVITATIONS + "of_homes_that_race_on_two_managers_one_gets_the_keys",
    ),
    Mutant(
        "the-loser-of-a-race-is-sent-the-keys",
        f"{FEATURE}/commands.py",
        '        await retry_on_conflict("the invitation", bind)\n',
        "        try:\n            await bind()\n        except CotalError as error:\n            if error.code != Code.CONFLICT:\n                raise\n",
        INVITATIONS + "of_homes_that_race_on_two_managers_one_gets_the_keys",
    ),
    Mutant(
        "an-invitation-redeems-another-hosts",
        f"{FEATURE}/commands.py",
        "if row is None or row.actor != actor:",
        "if row is None:",
        INVITATIONS + "an_invitation_is_redeemed_only_for_its_own_host_name",
    ),
    Mutant(
        "a-redemption-logs-the-keys",
        f"{FEATURE}/commands.py",
        "return h.SealedKeys(sealed=sealed)",
        "log.info(self._keys.seeds()); return h.SealedKeys(sealed=sealed)",
        INVITATIONS + "another_holder_who_listens_to_a_join_learns_no_key",
    ),
    Mutant(
        "a-manager-redeems-an-expired-invitation",
        f"{FEATURE}/table.py",
        "if row.expires_at <= self.now else None",
        "if False else None",
        INVITATIONS + "the_manager_checks_the_expiry_too",
    ),
    Mutant(
        "a-withdrawn-invitation-still-connects",
        f"{FEATURE}/table.py",
        "await self._revoker.revoke(row.actor, until)",
        "pass",
        INVITATIONS + "a_withdrawn_or_replaced_invitation_cannot_connect",
    ),
    Mutant(
        "a-used-invitation-still-connects",
        f"{FEATURE}/table.py",
        "if host in self.joined:",
        "if False:",
        INVITATIONS + "once_its_host_has_joined_an_invitation_cannot_connect",
    ),
    Mutant(
        "an-older-store-revives-an-invitation",
        f"{FEATURE}/table.py",
        "row.withdrawn or row.actor in self.revoked",
        "row.withdrawn",
        INVITATIONS + "going_back_revives_no_used_or_withdrawn_invitation[older-store]",
    ),
    Mutant(
        "a-withdrawal-that-is-cut-short-is-forgotten",
        f"{FEATURE}/table.py",
        "row.withdrawn or row.actor in self.revoked",
        "row.actor in self.revoked",
        LADDER + "a_withdrawal_that_is_cut_short_is_finished_unasked[write-withdrawn]",
    ),
    Mutant(
        "a-repeated-join-makes-a-new-key",
        f"{MANAGER}/setup/redeem.py",
        "if not home.join_key.exists():",
        "if True:",
        LADDER
        + "a_join_that_is_cut_short_is_repeated_from_the_same_home_only[write-identity-before]",
    ),
    Mutant(
        "a-joining-home-takes-any-keys",
        f"{MANAGER}/setup/redeem.py",
        "if Keyring.parse(seeds).agents.has_signed(invitation.jwt):",
        "if True:",
        INVITATIONS + "a_home_takes_no_keys_but_those_that_signed_its_invitation",
    ),
]
