"""Faults in `cotal web`."""

from smoke.mutants.mutant import MANAGER, Mutant

WEB = "cli/cotal_cli/commands/web"
SAFETY = "smoke/features/web/test_safety.py::test_"
ACTIONS = "smoke/features/web/test_actions.py::test_"
SHOWN = "smoke/features/web/test_what_is_shown.py::test_"
STALE = "smoke/features/web/test_stale_pages.py::test_"

STRANGER = SAFETY + "a_stranger_is_served_nothing_about_the_fleet"
OTHER_SITE = SAFETY + "another_site_and_another_name_are_refused_even_with_the_login"
READ_ONLY = SAFETY + "a_read_only_credential_is_shown_no_action_and_is_refused_each"
TEXT = SAFETY + "what_agents_write_stays_text_and_fits_the_window[phone]"
QUESTION = STALE + "an_answer_and_keys_are_tied_to_the_question[claude]"
REPLY = STALE + "a_reply_is_tied_to_its_question_and_keys_to_their_process"
TAPS = STALE + "a_tap_meant_for_one_question_does_not_answer_the_next[claude]"

MUTANTS = [
    Mutant("web-takes-any-token", f"{WEB}/guard.py", 'if not matches(request.query_params["token"], self._secrets.token):', "if False:", STRANGER),
    Mutant("web-needs-no-cookie", f"{WEB}/guard.py", "if not matches(request.cookies.get(cookie_name), self._secrets.cookie):", "if False:", STRANGER),
    Mutant("web-trusts-the-cookie-alone", f"{WEB}/guard.py", "if needs_key and not", "if False and not", STRANGER),
    Mutant("web-answers-to-any-name", f"{WEB}/guard.py", "not in self._names:", "in ():", OTHER_SITE),
    Mutant("web-serves-any-origin", f"{WEB}/guard.py", '("origin" in headers or not is_read)', "not is_read", OTHER_SITE),
    Mutant("web-acts-without-an-origin", f"{WEB}/guard.py", '("origin" in headers or not is_read)', '"origin" in headers', OTHER_SITE),
    Mutant("web-login-leads-elsewhere", f"{WEB}/guard.py", '.lstrip("/")', "[1:]", SAFETY + "a_login_leads_to_no_other_site_and_every_answer_has_the_policy"),
    Mutant("web-lets-scripts-read-the-cookie", f"{WEB}/guard.py", "httponly=True", "httponly=False", SAFETY + "the_token_becomes_a_cookie_and_leaves_the_address_bar"),
    Mutant("web-serves-plain-http-to-anyone", f"{WEB}/listener.py", "if not (address.is_loopback or tls or place.behind_proxy):", "if False:", SAFETY + "an_unsafe_or_mistaken_start_is_refused[--listen 0.0.0.0-beyond loopback]"),
    Mutant("web-logs-its-token", f"{WEB}/server.py", "if is_a_log else", "if False else", SAFETY + "a_service_keeps_its_token_out_of_its_log"),
    Mutant("web-shows-a-viewer-buttons", f"{WEB}/pages.py", "await self._client.permits(commands.STOP)", "True", READ_ONLY),
    Mutant("web-lets-a-viewer-try", f"{WEB}/action_log.py", "if not await self._client.permits(commands.STOP):", "if False:", READ_ONLY),
    Mutant("web-obeys-markup", f"{WEB}/templating.py", "autoescape=True", "autoescape=False", TEXT),
    Mutant("web-obeys-reordering", f"{WEB}/templating.py", "text.printable(found[0])", "found[0]", TEXT),
    Mutant("web-allows-whatever-is-open", f"{WEB}/actions.py", "Choice.ALLOW, question=form.question", "Choice.ALLOW", QUESTION),
    Mutant("web-types-into-a-new-question", f"{WEB}/actions.py", "if question and not only_moves and not question.is_being_answered(form.question):", "if False:", QUESTION),
    Mutant("web-says-no-and-enter", f"{WEB}/actions.py", "if enter and not takes_replies(agent):", "if False:", QUESTION),
    Mutant("web-replies-to-a-new-question", f"{WEB}/actions.py", "if question is None or question.tie != form.question:", "if False:", REPLY),
    Mutant("web-types-into-a-new-process", f"{WEB}/actions.py", "process=form.process, ", "", REPLY),
    Mutant("web-acts-on-a-new-lifecycle", f"{WEB}/actions.py", "if lifecycle_of(agent) != form.lifecycle:", "if False:", STALE + "start_stop_and_restart_are_tied_to_the_lifecycle"),
    Mutant("land-ignores-the-reviewed-commit", f"{MANAGER}/features/lanes/commands.py", "if request.commit is not None and not", "if False and not", STALE + "a_landing_is_tied_to_the_commit"),
    Mutant("web-repeats-an-action", f"{WEB}/action_log.py", "self._entries.get(form.once) or ", "", STALE + "a_request_that_is_repeated_acts_once"),
    Mutant("web-sends-a-double-tap", f"{WEB}/static/actions.js", "  if (underWay.has(what)) return;\n", "", TAPS),
    Mutant("web-takes-a-tap-meant-for-another", f"{WEB}/static/actions.js", "  if (isHeld(button)) return;\n", "", TAPS),
    Mutant("web-hides-that-it-is-stale", f"{WEB}/static/live.js", "banner.hidden = !stale;", "banner.hidden = true;", STALE + "it_says_that_it_is_stale_and_resumes_by_itself[phone]"),
    Mutant("web-ties-a-reply-to-the-prompt-alone", f"{WEB}/questions.py", "_LINES = 8", "_LINES = 1", STALE + "a_prompt_that_looks_the_same_is_told_apart_by_the_lines_above"),
    Mutant("web-takes-a-key-meant-for-before-a-question", f"{WEB}/static/typing.js", "isHeld(screen) && ", "false && ", STALE + "keys_stop_at_a_new_question_and_ctrl_c_asks_first"),
    Mutant("web-lists-no-files-of-a-large-diff", f"{WEB}/reader.py", "if error.code != Code.TOO_LARGE:", "if True:", SHOWN + "a_diff_that_is_too_wide_or_too_large_says_what_it_leaves_out"),
    Mutant("web-presses-ctrl-v-for-a-paste", f"{WEB}/static/typing.js", 'event.key === "v" || ', "", ACTIONS + "a_paste_into_the_screen_arrives_in_order_and_as_a_paste"),
]  # fmt: skip
