"""Faults in `app/`."""

from smoke.mutants.mutant import MANAGER, Mutant

FOREIGN_KEYS = "smoke/setup/test_foreign_keys.py::test_"
LEAVING = "smoke/features/cluster/test_leaving.py::test_"
LOADING = "smoke/setup/test_loading.py::test_"
RECONCILIATION = "smoke/reconcile/test_reconciliation.py::test_"
REVOCATION_LIST = "smoke/trust/test_revocation_list.py::test_"
SILENT_SERVER = "smoke/trust/test_silent_server.py::test_"
STOP_FENCE = "smoke/reconcile/test_stop_fence.py::test_"

MUTANTS = [
    Mutant(
        "an-early-manager-does-not-wait-for-up",
        f"{MANAGER}/app/start.py",
        "    head_start.await_go_ahead()\n",
        "",
        LOADING + "an_up_that_ends_before_it_wants_a_manager_leaves_none_and_no_home[a kill]",
    ),
    Mutant(
        "a-signal-kills-a-manager-that-is-loading",
        f"{MANAGER}/app/first_parts.py",
        "signal.SIG_BLOCK",
        "signal.SIG_UNBLOCK",
        LOADING + "a_manager_that_is_stopped_while_it_loads_stops_in_good_order",
    ),
    Mutant(
        "a-manager-that-cannot-load-leaves-its-children",
        f"{MANAGER}/app/first_parts.py",
        "            self.terminate_children()\n",
        "",
        LOADING + "a_manager_that_cannot_load_ends_the_broker_and_keeper_that_it_has_started",
    ),
    Mutant(
        "ps-shows-an-outdated-description",
        f"{MANAGER}/features/agents/queries.py",
        "kept is None or kept[0] != seen",
        "kept is None",
        "smoke/features/agents/test_listing.py"
        "::test_a_listing_describes_anew_exactly_the_agents_that_have_changed",
    ),
    Mutant(
        "a-home-never-notes-its-fleet",
        f"{MANAGER}/app/start.py",
        "        own_keys.remember(place)\n",
        "",
        FOREIGN_KEYS + "a_joined_home_that_has_lost_its_keys_takes_only_its_own_fleets",
    ),
    Mutant(
        "registration-after-stop",
        f"{MANAGER}/app/daemon.py",
        "                    work.cancel_scope.cancel()\n",
        "                    self._gate._closed = False\n                    late = wiring.operator_endpoints(self._parts, self._gate, work)\n                    work.start_soon(late.run)\n                    await late.registered.wait()\n                    work.cancel_scope.cancel()\n",
        STOP_FENCE + "start_up_cannot_register_after_stop",
    ),
    Mutant(
        "the-sweep-is-awaited-before-serving",
        f"{MANAGER}/app/daemon.py",
        "sweeper.start(SweepKind.STARTUP)",
        "await self._keeper.wait_until_adopted(); await reconciler.sweeper.sweep_now()",
        RECONCILIATION + "status_answers_while_later_orphans_are_still_active",
    ),
    Mutant(
        "a-removed-host-says-that-it-serves",
        f"{MANAGER}/app/daemon.py",
        "            if self._is_removed:\n                return\n",
        "",
        LEAVING + "a_removed_host_never_says_that_it_serves_and_ends_an_earlier_managers_keeper",
    ),
    Mutant(
        "a-removed-host-leaves-an-adopted-keeper",
        f"{MANAGER}/app/daemon.py",
        "ours=self._settings.start_keeper",
        "ours=False",
        LEAVING + "a_host_that_is_removed_while_it_runs_ends_a_keeper_that_it_adopted",
    ),
    Mutant(
        "an-operator-is-revoked-on-a-majority",
        f"{MANAGER}/app/parts.py",
        '"operators": True}',
        '"operators": False}',
        SILENT_SERVER + "a_frozen_server_drops_its_connection_before_the_note_is_cleared",
    ),
    Mutant(
        "an-entry-ends-by-the-clock",
        f"{MANAGER}/app/parts.py",
        "max(expiries.latest, time.time() + ttl_s)",
        "time.time() + ttl_s",
        REVOCATION_LIST + "an_entry_outlasts_a_credential_from_a_fast_clock[restarted]",
    ),
]
