"""Faults in prompts, answers and the key `prompt`."""

from smoke.mutants.mutant import KEEPER, MANAGER, Mutant

FEATURE = f"{MANAGER}/features/prompts"
GUARD = "manager/tests/keeper/test_prompts.py::test_"
LADDER = "manager/tests/keeper/test_handover_ladder.py::test_"
RULES = "manager/tests/features/prompts/test_prompt_rules.py::test_"
PROMPT = "smoke/features/prompts/test_prompt.py::test_"
ANSWER = "smoke/features/prompts/test_answer.py::test_"
FIRST = "smoke/features/prompts/test_first_prompt.py::test_"
TOOLS = "smoke/features/prompts/test_tools.py::test_"

MUTANTS = [
    Mutant(
        "an-interrupted-turn-passes-for-finished",
        f"{KEEPER}/prompts.py",
        "self._keyboard.touched and self._is_unfinished()",
        "False",
        PROMPT + "waiting_fails_only_for_a_turn_that_a_key_has_ended[interrupted]",
    ),
    Mutant(
        "a-prompts-enter-reaches-a-question",
        f"{KEEPER}/input_writer.py",
        "            raise _StatusChanged",
        "            pass",
        GUARD + "no_enter_follows_the_text_once_a_question_has_opened",
    ),
    Mutant(
        "a-prompt-is-typed-before-all-output-is-read",
        f"{KEEPER}/input_writer.py",
        "if progress.expects is not None and has_unread(self._fd):",
        "if False:",
        GUARD + "no_byte_is_typed_while_a_question_may_be_in_the_unread_output",
    ),
    Mutant(
        "a-second-prompt-is-typed-before-the-first-has-begun",
        f"{KEEPER}/prompts.py",
        'raise Refused(Refusal.BUSY, "another prompt is being sent to it")',
        "pass",
        GUARD + "one_prompt_is_followed_at_a_time_and_a_repeat_types_nothing",
    ),
    Mutant(
        "a-repeated-prompt-is-typed-again",
        f"{KEEPER}/terminals.py",
        "if receipt_of(self._state, request.alias, prompt_id) is None:",
        "if True:",
        GUARD + "one_prompt_is_followed_at_a_time_and_a_repeat_types_nothing",
    ),
    Mutant(
        "a-question-takes-a-second-answer",
        f"{KEEPER}/prompts.py",
        "return question == status_id and not is_void",
        "return False",
        GUARD + "a_question_takes_one_answer_however_slow_the_tool_is",
    ),
    Mutant(
        "an-answer-withdraws-the-receipt-of-its-turn",
        f"{KEEPER}/prompts.py",
        "        elif self._prompt.id is not None:",
        "        if self._prompt.id is not None:",
        LADDER + "an_answer_in_a_prompts_turn[write-input-after]",
    ),
    Mutant(
        "keys-are-chosen-for-a-screen-that-a-person-has-changed",
        f"{KEEPER}/prompts.py",
        "if self._keyboard.presses != seen.presses:",
        "if False:",
        GUARD + "nothing_is_typed_if_keys_were_pressed_since_the_manager_looked[answer-blocked]",
    ),
    Mutant(
        "a-prompt-is-typed-into-a-process-that-is-being-ended",
        f"{FEATURE}/delivery.py",
        "if seat.fate is not None:",
        "if False:",
        PROMPT + "a_prompt_is_not_typed_into_a_process_that_is_being_ended",
    ),
    Mutant(
        "the-first-prompt-is-repeated-after-failed-resumes",
        f"{FEATURE}/first_prompt.py",
        "if row is not None and row.session == new.session and (why := why_busy(seat)):",
        "if False:",
        FIRST + "a_refused_try_to_begin_the_same_session_earns_no_second_first_prompt",
    ),
    Mutant(
        "a-persons-draft-is-cleared",
        f"{KEEPER}/prompts.py",
        "if not self._keyboard.cleared and not self._is_drafted():",
        "if not self._keyboard.cleared:",
        GUARD + "the_box_is_cleared_once_and_never_of_a_persons_text",
    ),
    Mutant(
        "a-prompt-runs-as-a-shell-command",
        "contracts/cotal/prompt_text.py",
        "if effect := _effect(visible):",
        "if effect := _effect(text):",
        RULES + "a_text_that_would_do_more_than_prompt_is_refused",
    ),
    Mutant(
        "a-prompt-that-a-lost-keeper-typed-is-sent-again",
        "contracts/cotal/prompts.py",
        "if in_doubt and (agent.lifecycle_uid != lifecycle or agent.state in ENDED):",
        "if False:",
        PROMPT + "a_prompt_that_a_lost_keeper_may_have_typed_is_not_typed_again[always]",
    ),
    Mutant(
        "a-prompt-is-added-to-what-the-box-holds",
        f"{FEATURE}/delivery.py",
        "if box is Box.EMPTY:",
        "if True:",
        TOOLS + "a_prompt_that_the_tool_put_back_is_not_merged_into_the_next[claude]",
    ),
    Mutant(
        "a-prompt-is-typed-into-a-menu",
        f"{FEATURE}/delivery.py",
        "if is_unknown and has_drawn and not (keyboard.touched or keyboard.unsent):",
        "if True:",
        TOOLS + "a_persons_draft_or_menu_is_left_alone[codex]",
    ),
    Mutant(
        "allow-answers-a-newer-question-than-the-person-saw",
        "cli/cotal_cli/commands/prompts.py",
        "question=asked.id if question is None else question",
        "question=question",
        ANSWER + "a_person_who_gives_no_id_is_shown_the_question_before_it_is_allowed",
    ),
    Mutant(
        "allow-takes-a-selection-that-was-moved",
        f"{FEATURE}/answers.py",
        "if press.by_position and keyboard.touched_now:",
        "if False:",
        ANSWER + "enter_is_not_pressed_on_a_selection_that_someone_may_have_moved",
    ),
    Mutant(
        "the-first-prompt-is-repeated-at-a-resume",
        f"{FEATURE}/first_prompt.py",
        "is_new = row.settled and not seat.resumed and row.process != process",
        "is_new = row.settled and row.process != process",
        FIRST + "a_kept_session_does_not_get_it_again_and_a_new_one_does",
    ),
    Mutant(
        "the-first-prompt-is-repeated-after-a-reboot",
        f"{FEATURE}/first_prompt.py",
        "if seat.resumed and row.typing_in not in (None, seat.uid):",
        "if False:",
        FIRST + "a_first_prompt_whose_receipt_was_lost_in_a_reboot_is_not_repeated",
    ),
    Mutant(
        "wait-returns-before-the-first-prompt",
        f"{MANAGER}/features/activity/commands.py",
        "return has_prompt and not (seat and self._waiter.has_had_first_prompt(seat))",
        "return False",
        "smoke/features/prompts/test_wait.py::test_"
        "an_agent_is_not_idle_for_wait_until_it_has_had_its_first_prompt",
    ),
]
