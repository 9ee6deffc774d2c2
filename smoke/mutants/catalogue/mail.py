"""Faults in mail."""

from smoke.mutants.mutant import MANAGER, Mutant

FEATURE = f"{MANAGER}/features/mail"
RULES = "manager/tests/features/mail/test_mail_rules.py::test_"
MAIL = "smoke/features/mail/test_mail.py::test_"
DELIVERY = "smoke/features/mail/test_delivery.py::test_"
LADDER = "smoke/features/mail/test_mail_ladder.py::test_"
HISTORIES = (
    "manager/tests/features/mail/test_mailbox_histories.py"
    "::test_no_message_is_lost_or_overtaken_and_none_comes_twice_without_saying_so"
)

MUTANTS = [
    Mutant(
        "mail-is-used-up-by-a-tool-that-is-signed-out",
        f"{FEATURE}/rules.py",
        'if status.kind == "auth":',
        "if False:",
        RULES + "mail_waits_for_a_minute_after_an_error_and_for_a_person_after_a_sign_out",
    ),
    Mutant(
        "mail-that-began-no-turn-is-repeated-without-saying-so",
        f"{FEATURE}/rules.py",
        "_each(_in_doubt(box, ids), ids,",
        "_each(box, ids,",
        HISTORIES,
    ),
    Mutant(
        "mail-expires-while-it-arrives",
        f"{FEATURE}/rules.py",
        "old.difference(claim.ids if claim else ())",
        "old",
        HISTORIES,
    ),
    Mutant(
        "mail-loop-goes-on-by-finishing-one-task-again",
        f"{MANAGER}/features/tasks/commands.py",
        " and (task.closed_at or began) >= began",
        "",
        MAIL + "a_worker_that_finishes_tasks_is_no_loop_until_it_only_repeats_that",
    ),
    Mutant(
        "mail-of-a-reviewer-passes-for-a-persons",
        f"{MANAGER}/features/tasks/reviews.py",
        "agent.alias == OPERATOR and",
        "False and",
        "smoke/features/tasks/test_reviews.py"
        "::test_an_agent_named_operator_cannot_pass_its_verdict_off_as_a_persons",
    ),
    Mutant(
        "mail-needs-no-leave",
        f"{FEATURE}/rights.py",
        "if any(fnmatchcase(name, pattern) for name in names for pattern in patterns):",
        "if patterns:",
        MAIL + "an_agent_writes_only_where_it_may_and_replies_to_whoever_wrote",
    ),
    Mutant(
        "mail-of-others-can-be-looked-up",
        f"{FEATURE}/inbox.py",
        " or (agent and mailbox_name(agent) not in (found.sender, found.to))",
        "",
        MAIL + "an_agent_writes_only_where_it_may_and_replies_to_whoever_wrote",
    ),
    Mutant(
        "mail-of-others-can-be-peeked-at",
        f"{FEATURE}/inbox.py",
        "if name != own and agent is not None:",
        "if False:",
        MAIL + "an_agent_writes_only_where_it_may_and_replies_to_whoever_wrote",
    ),
    Mutant(
        "mail-rights-pass-to-a-names-next-owner",
        f"{FEATURE}/rights.py",
        " and contact.epoch == theirs.epoch",
        "",
        MAIL + "removing_a_name_fails_its_mail_and_ends_the_rights_to_reply",
    ),
    Mutant(
        "mail-passes-to-a-names-next-owner",
        f"{FEATURE}/__init__.py",
        "before_reuse=controller.before_reuse,",
        "",
        MAIL + "a_new_agent_gets_no_mail_of_a_name_whose_removal_nobody_followed_up",
    ),
    Mutant(
        "mail-that-is-settled-is-stored-again",
        f"{FEATURE}/mailboxes.py",
        "return (letter := await self.settled.get(message_id)) and letter.message()",
        "return None",
        MAIL + "mail_waits_in_order_and_a_repeated_request_stores_one_message",
    ),
    Mutant(
        "mail-is-read-before-it-is-printed",
        "cli/cotal_cli/commands/mail.py",
        "sys.stdout.flush()  #",
        "#",
        MAIL + "mail_that_a_reader_has_not_marked_comes_back_in_its_place",
    ),
    Mutant(
        "mail-shows-secrets-in-the-history",
        f"{FEATURE}/writer.py",
        "start = await self._keeper.mask(agent.alias, agent.lifecycle_uid, start)",
        "pass",
        MAIL + "an_agent_asks_a_person_and_reads_the_answer",
    ),
    Mutant(
        "mail-is-read-while-it-is-typed",
        f"{FEATURE}/rows.py",
        "return self.typing is None and self.reading is None",
        "return self.reading is None",
        DELIVERY + "a_reader_does_not_get_mail_that_is_being_typed",
    ),
    Mutant(
        "mail-is-typed-while-it-is-read",
        f"{FEATURE}/rows.py",
        "return self.typing is None and self.reading is None",
        "return self.typing is None",
        HISTORIES,
    ),
    Mutant(
        "mail-is-typed-again-in-spite-of-its-receipt",
        f"{FEATURE}/prompter.py",
        "receipt = None if found.stage is Stage.WAITING else found",
        "receipt = found if found.stage is Stage.TYPING else None",
        DELIVERY + "mail_waits_for_an_idle_tool_and_is_delivered_once_a_turn_has_begun",
    ),
    Mutant(
        "mail-is-repeated-without-saying-so",
        f"{FEATURE}/prompter.py",
        "is_unsent = seat is not None and",
        "is_unsent = True or",
        LADDER + "mail_whose_receipt_a_reboot_has_taken_comes_again_as_a_possible_repeat",
    ),
    Mutant(
        "mail-is-typed-before-its-note-is-on-the-disk",
        f"{FEATURE}/prompter.py",
        "await self._ports.make_durable()",
        "pass",
        LADDER + "a_message_and_the_note_of_its_typing_are_on_the_disk_in_time",
    ),
    Mutant(
        "mail-is-taken-from-the-host-that-types-it",
        f"{FEATURE}/prompter.py",
        "return is_same and slot.taken",
        "return False",
        LADDER + "mail_typed_on_a_lost_host_is_settled_before_the_name_is_free_and_comes_again",
    ),
    Mutant(
        "mail-is-unsettled-when-the-name-is-freed",
        f"{FEATURE}/__init__.py",
        "retirement_step=controller.before_freeing,",
        "",
        LADDER + "mail_typed_on_a_lost_host_is_settled_before_the_name_is_free_and_comes_again",
    ),
    Mutant(
        "mail-gets-out-of-its-margin",
        f"{FEATURE}/texts.py",
        "{quote(message.text)}",
        "| {message.text}",
        RULES + "any_stored_text_makes_a_prompt_in_which_it_stays_behind_the_margin",
    ),
    Mutant(
        "mail-attaches-a-file",
        f"{MANAGER}/features/prompts/quoting.py",
        "lines = _NAMES_ANYTHING.sub(",
        "lines = _NAMES_A_PATH.sub(",
        RULES + "no_word_of_a_message_names_a_file_for_the_tool_to_attach",
    ),
    Mutant(
        "mail-goes-round-a-ring-for-ever",
        f"{FEATURE}/rights.py",
        "cause = (contact and contact.unanswered) or own.cause",
        "cause = contact and contact.unanswered",
        RULES + "agents_that_answer_each_other_are_stopped",
    ),
    Mutant(
        "mail-among-many-passes-for-coordination",
        f"{FEATURE}/rights.py",
        "_coordinates(own) and not _coordinates(theirs)",
        "_coordinates(own)",
        RULES + "agents_that_answer_each_other_are_stopped",
    ),
    Mutant(
        "mail-of-one-sender-fills-an-inbox",
        f"{FEATURE}/rules.py",
        "if own >= MAX_FROM_ONE_SENDER:",
        "if False:",
        RULES + "one_sender_cannot_fill_a_mailbox_and_many_leave_room_for_a_new_one",
    ),
    Mutant(
        "mail-fails-in-silence",
        f"{FEATURE}/controller.py",
        "        await self._report_failures(key, box)\n",
        "",
        "smoke/features/mail/test_mail.py::"
        "test_the_operators_get_one_notice_of_the_mail_that_each_removal_fails",
    ),
]
