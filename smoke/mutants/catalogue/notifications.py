"""Faults in `features/notifications/`."""

from smoke.mutants.mutant import MANAGER, Mutant

FOLDER = f"{MANAGER}/features/notifications"
FOLLOWER = f"{MANAGER}/features/history/follower.py"
RULES = "manager/tests/features/notifications/test_notice_rules.py::test_"
RECEIVERS = "smoke/features/notifications/test_receivers.py::test_"
DELIVERY = "smoke/features/notifications/test_delivery.py::test_"

MUTANTS = [
    Mutant(
        "notify-forgets-a-notice-that-failed",
        f"{FOLDER}/rules.py",
        "    if outcome.verdict is Verdict.REJECTED:",
        "    if True:",
        RULES + "an_outage_of_a_day_loses_nothing_and_keeps_the_row_small",
    ),
    Mutant(
        "notify-retries-a-rejected-notice",
        f"{FOLDER}/webhook.py",
        "Verdict.REJECTED if for_good else Verdict.FAILED",
        "Verdict.BUSY",
        DELIVERY + "a_notice_that_is_never_accepted_blocks_no_other[400]",
    ),
    Mutant(
        "notify-repeats-a-repeated-event",
        f"{FOLDER}/rules.py",
        "        if notice.id not in known:",
        "        if True:",
        RULES + "an_event_that_was_recorded_twice_is_sent_once",
    ),
    Mutant(
        "notify-passes-a-slow-flood-on",
        f"{FOLDER}/rules.py",
        "MAX_A_MINUTE - lately)",
        "MAX_A_MINUTE)",
        RULES + "a_flood_is_counted_exactly_in_a_few_notices_and_buries_no_rare_kind[1]",
    ),
    Mutant(
        "notify-ignores-retry-after",
        f"{FOLDER}/webhook.py",
        "Outcome(Verdict.BUSY, what, said, retry_after_s)",
        "Outcome(Verdict.BUSY, what, said)",
        DELIVERY + "a_retry_has_the_same_id_and_waits_as_long_as_the_receiver_asks",
    ),
    Mutant(
        "notify-follows-a-redirect",
        f"{FOLDER}/webhook.py",
        "follow_redirects=False",
        "follow_redirects=True",
        RECEIVERS + "a_redirect_is_not_followed_and_a_new_url_gets_what_waited",
    ),
    Mutant(
        "notify-quotes-the-url",
        f"{FOLDER}/webhook.py",
        "_secrets_in(url)))",
        "()))",
        RECEIVERS + "a_failing_receiver_shows_everywhere_and_its_secret_nowhere",
    ),
    Mutant(
        "notify-puts-the-command-in-argv",
        f"{FOLDER}/shell.py",
        "str(lifeline)],",
        "str(lifeline), command],",
        RECEIVERS + "a_command_gets_json_on_standard_input_and_is_in_no_command_line",
    ),
    Mutant(
        "notify-leaves-a-command-running",
        f"{FOLDER}/shell.py",
        "kill -KILL 0;",
        "",
        RECEIVERS + "a_hanging_command_delays_nothing_and_ends_with_the_manager[kill]",
    ),
    Mutant(
        "notify-lets-an-agent-mention-a-channel",
        f"{FOLDER}/bodies.py",
        "text.translate(_SLACK_ENTITIES)",
        "text",
        RULES + "an_agents_text_is_no_markup_in_slack",
    ),
    Mutant(
        "notify-takes-over-from-a-restarting-host",
        f"{FOLDER}/senders.py",
        "(peer.expired and peer.silent_s >= lease_s)",
        "peer.expired",
        RULES + "a_host_stands_in_only_while_the_sender_is_lost",
    ),
    Mutant(
        "notify-sends-from-every-host",
        f"{FOLDER}/senders.py",
        "    if not is_lost(hosts, row.sender, lease_s):\n        return row.sender",
        "    if not is_lost(hosts, row.sender, lease_s):\n        return hosts.me",
        RULES + "a_host_stands_in_only_while_the_sender_is_lost",
    ),
    Mutant(
        "notify-starts-at-the-end-after-a-crash",
        f"{FOLDER}/controller.py",
        "_Progress(row.position, row.position,",
        "_Progress(row.position, row.position if self._ports.lease.last_written.value.epoch == 1 else await self._follower.end(),",
        DELIVERY
        + "a_kill_loses_no_notice_and_repeats_only_the_one_on_its_way[write-notice-sent-before]",
    ),
    Mutant(
        "notify-writes-for-every-event",
        f"{FOLDER}/controller.py",
        "(has_moved and save_in_s <= 0)",
        "has_moved",
        DELIVERY + "events_that_make_no_notice_cause_no_write",
    ),
    Mutant(
        "notify-sends-a-backlog-to-a-new-receiver",
        f"{FOLDER}/commands.py",
        "position=end)",
        'position=end.model_copy(update={"sequence": 0}))',
        RECEIVERS + "a_url_gets_each_question_since_it_was_added_and_nothing_else",
    ),
    Mutant(
        "notify-hides-a-trimmed-history",
        FOLLOWER,
        "seen + 1 < extent.first)",
        "False)",
        DELIVERY + "events_that_were_lost_unread_are_reported_as_missed[PURGE]",
    ),
    Mutant(
        "notify-skips-a-history-that-went-back",
        FOLLOWER,
        "        while position.stored_at is not None:",
        "        while False:",
        DELIVERY + "a_history_that_has_gone_back_and_grown_again_is_not_skipped",
    ),
    Mutant(
        "notify-sends-unmasked-words",
        f"{FOLDER}/notices.py",
        "if event.id is None and kind in _IN_AN_AGENTS_WORDS:",
        "if False:",
        RULES + "the_words_that_an_older_keeper_has_recorded_are_left_out[blocked]",
    ),
    Mutant(
        "notify-offers-to-allow-a-cut-question",
        f"{FOLDER}/notices.py",
        " and is_whole:",
        ":",
        RULES + "a_notice_offers_to_allow_only_a_question_that_it_shows_whole[cut]",
    ),
]
