"""Faults between hosts, and after a loss of data."""

from smoke.mutants.mutant import MANAGER, Mutant

HOSTS = "smoke/features/cluster/test_hosts.py::test_"
LOSS = "smoke/features/backup/test_data_loss.py::test_"
ACCESS = "smoke/features/access/test_access.py::test_"
QUEUES = "smoke/features/jobs/test_queues.py::test_"
RARE = "smoke/simulation/test_interleavings.py::test_"
THREE_HOSTS = (
    "smoke/simulation/test_simulation.py::test_eight_seeds_on_three_hosts_stay_safe_and_converge[0]"
)

MUTANTS = [
    Mutant(
        "silence-alone-moves-an-agent",
        f"{MANAGER}/lifecycle/hosts.py",
        "if owner.evicted or slot.left_on is not None:",
        "if True:",
        HOSTS + "an_agent_that_opts_in_leaves_a_partitioned_host_and_its_copy_stays_off_the_bus",
    ),
    Mutant(
        "a-live-host-is-evicted",
        f"{MANAGER}/features/cluster/commands.py",
        "        await self._await_expiry(request.name, instance)\n",
        "",
        HOSTS + "silence_alone_moves_nothing_and_an_evicted_host_ends_its_copies",
    ),
    Mutant(
        "a-takeovers-revocation-expires",
        f"{MANAGER}/reconcile/multihost/takeover.py",
        "slot.actor, UNTIL_ITS_HOST_RETURNS,",
        "slot.actor, None,",
        HOSTS + "an_agent_that_opts_in_leaves_a_partitioned_host_and_its_copy_stays_off_the_bus",
    ),
    Mutant(
        "a-returning-host-keeps-its-copy",
        f"{MANAGER}/lifecycle/planner.py",
        "return None if revoked is None else EndOldCopy(seat)",
        "return None",
        "manager/tests/lifecycle/test_planner.py::test_a_seat_whose_credential_is_revoked_never_gets_its_row_back",
    ),
    Mutant(
        "an-eviction-does-not-wait-for-its-steward",
        f"{MANAGER}/features/cluster/commands.py",
        "None if stays else self._queries",
        "self._queries",
        HOSTS + "an_eviction_waits_for_a_steward_that_has_yet_to_see_the_lease_run_out",
    ),
    Mutant(
        "a-dead-evictor-is-waited-for",
        f"{MANAGER}/lifecycle/hosts.py",
        "if owner.evicted or slot.left_on is not None:",
        "if owner.evicted:",
        HOSTS + "an_evictor_that_dies_halfway_is_finished_by_another[write-takeover-after]",
    ),
    Mutant(
        "a-silent-server-counts-as-verified",
        f"{MANAGER}/trust/servers.py",
        "self._names - set(excused)",
        "frozenset()",
        "smoke/features/cluster/test_cluster.py::test_a_frozen_node_leaves_a_retirement_unverified_and_its_host_can_be_evicted",
    ),
    Mutant(
        "launches-go-on-after-a-loss",
        f"{MANAGER}/reconcile/multihost/placer.py",
        "if loss is None or not loss.awaiting or self._directory.hosts.alone:",
        "if True:",
        LOSS + "a_wiped_store_is_rebuilt_and_nothing_launches_until_every_host_has_spoken",
    ),
    Mutant(
        "a-rollback-goes-unnoticed",
        f"{MANAGER}/store/lease.py",
        "if ours and row.beat < last.beat",
        "if False",
        LOSS + "a_broker_restored_from_an_older_copy_kills_and_doubles_nothing[restart]",
    ),
    Mutant(
        "revocations-go-back-with-the-store",
        f"{MANAGER}/trust/revoker.py",
        "for actor, until in self.listed.items():",
        "for actor, until in {}.items():",
        LOSS + "a_broker_restored_from_an_older_copy_kills_and_doubles_nothing[stay]",
    ),
    Mutant(
        "a-read-only-operator-may-call-anything",
        f"{MANAGER}/features/access/commands.py",
        "admin = request.role is Role.ADMIN",
        "admin = True",
        ACCESS + "the_broker_keeps_a_read_only_operator_from_changing_or_reading_secrets",
    ),
    Mutant(
        "a-replicated-store-on-2.9",
        f"{MANAGER}/trust/links.py",
        "if replicas > 1 and numbers < (2, 10):",
        "if False:",
        "smoke/features/cluster/test_cluster.py::test_a_replicated_store_needs_2_10",
    ),
    Mutant(
        "simulated-takeover-before-expiry",
        f"{MANAGER}/lifecycle/hosts.py",
        "if owner is None or not owner.expired:",
        "if owner is None:",
        THREE_HOSTS,
    ),
    Mutant(
        "simulated-takeover-for-silence-alone",
        f"{MANAGER}/lifecycle/hosts.py",
        "if owner.evicted or slot.left_on is not None:",
        "if True:",
        THREE_HOSTS,
    ),
    Mutant(
        "simulated-old-copy-skips-cleanup",
        f"{MANAGER}/reconcile/multihost/takeover.py",
        "if origin is not None and origin.launch.cleanup is not None and not skip_cleanup:",
        "if False:",
        THREE_HOSTS,
    ),
    Mutant(
        "a-takeover-reruns-a-job",
        f"{MANAGER}/reconcile/multihost/takeover.py",
        "Cause.ABANDONED if unproven else slot.cause",
        "slot.cause",
        HOSTS + "a_job_that_may_have_started_is_not_run_again_by_a_takeover",
    ),
    Mutant(
        "a-spent-eviction-holds-again",
        f"{MANAGER}/hosts/directory.py",
        "await self._clear_spent_evictions(registry)",
        "pass",
        LOSS + "a_host_that_came_back_from_an_eviction_is_awaited_and_cannot_be_removed",
    ),
    Mutant(
        "a-removed-host-keeps-its-agents",
        f"{MANAGER}/lifecycle/planner.py",
        "and hosts.removed and",
        "and False and",
        LOSS + "a_host_that_came_back_from_an_eviction_is_awaited_and_cannot_be_removed",
    ),
    Mutant(
        "stale-rows-end-a-reused-name",
        f"{MANAGER}/reconcile/repair.py",
        "and _name_was_reused(snapshot.slot, slot)",
        "and False",
        LOSS + "rows_of_an_earlier_use_of_a_name_do_not_end_its_agent",
    ),
    Mutant(
        "a-drain-restarts-what-was-stopped",
        f"{MANAGER}/lifecycle/intents.py",
        "(spec.desired, spec.run) != (Desired.RUNNING, slot.run)",
        "False",
        HOSTS + "a_drain_starts_nothing_that_was_stopped_or_has_finished_meanwhile",
    ),
    Mutant(
        "a-listing-misses-a-purge",
        f"{MANAGER}/store/scan.py",
        "len(self._values) + self._new_in(written) != state.messages",
        "False",
        "smoke/simulation/test_stand_ins.py::test_each_scan_shows_every_change_since_the_last_and_needs_no_new_consumer",
    ),
    Mutant(
        "a-host-rests-on-a-spec-that-another-changed",
        f"{MANAGER}/reconcile/executor.py",
        "hosts.alone and not hosts.rebuilding",
        "True",
        QUEUES + "a_cancellation_reaches_a_shard_that_another_host_is_launching",
    ),
    Mutant(
        "a-takeover-ignores-a-renewal-that-it-has-read",
        f"{MANAGER}/hosts/directory.py",
        "leases = await side_by_side(others, self._leases.read)",
        "leases = await side_by_side(others, self._leases.read)\n"
        "            await self._clear_spent_evictions(registry)",
        RARE + "a_census_heeds_every_renewal_that_it_has_read[2]",
    ),
    Mutant(
        "a-prune-reaches-a-store-that-went-back",
        f"{MANAGER}/store/table.py",
        "self._guard.require()\n        self._recent.pop(",
        "self._recent.pop(",
        RARE + "a_prune_deletes_nothing_from_a_store_that_has_gone_back",
    ),
    Mutant(
        "a-silence-is-counted-across-a-loss",
        f"{MANAGER}/hosts/directory.py",
        " or loss_id != self._loss_id",
        "",
        RARE + "a_loss_of_data_gives_every_host_a_whole_lease[crash]",
    ),
    Mutant(
        "a-release-in-an-older-store-is-believed",
        f"{MANAGER}/hosts/directory.py",
        "lease.released and (loss is None or instance not in loss.awaiting)",
        "lease.released",
        RARE + "a_loss_of_data_gives_every_host_a_whole_lease[stop]",
    ),
    Mutant(
        "a-second-loss-hides-the-first",
        f"{MANAGER}/store/lease.py",
        "self._loss_shown_by(row) or self._loss",
        "self._loss_shown_by(row)",
        RARE + "a_loss_is_declared_again_if_a_second_one_takes_the_declaration",
    ),
]
