"""Faults in agents' buckets and streams."""

from smoke.mutants.mutant import MANAGER, Mutant

FEATURE = f"{MANAGER}/features/streams"
CLIENTS = "smoke/features/streams/test_stream_clients.py::test_"
RIGHTS = "smoke/features/streams/test_stream_rights.py::test_"
STREAMS = "smoke/features/streams/test_streams.py::test_"
RULES = "manager/tests/features/streams/test_stream_rules.py::test_"
AS_ANOTHER = RIGHTS + "the_server_cannot_be_made_to_call_the_manager_as_another_agent"
OTHER_BUCKET = RIGHTS + "the_server_cannot_be_made_to_read_purge_or_fill_in_another_bucket"

MUTANTS = [
    Mutant(
        "an-agent-may-consume-any-stream",
        f"{MANAGER}/trust/jetstream.py",
        'f"$JS.API.CONSUMER.*.{stream}.>"',
        '"$JS.API.CONSUMER.>"',
        RIGHTS + "an_agent_can_use_no_other_bucket_or_stream_and_can_change_none",
    ),
    Mutant(
        "direct-gets-are-allowed",
        f"{MANAGER}/trust/jetstream.py",
        'f"$JS.API.STREAM.MSG.GET.{stream}",',
        'f"$JS.API.STREAM.MSG.GET.{stream}", f"$JS.API.DIRECT.GET.{stream}.>",',
        RIGHTS + "an_agent_can_use_no_other_bucket_or_stream_and_can_change_none",
    ),
    Mutant(
        "a-stream-can-be-purged",
        f"{FEATURE}/rules.py",
        '"deny_purge": True',
        '"deny_purge": False',
        OTHER_BUCKET,
    ),
    Mutant(
        "a-call-is-known-by-its-last-words",
        f"{MANAGER}/service/agent_endpoints.py",
        "return words if is_call else None",
        "return words if len(words) == 3 else None",
        AS_ANOTHER,
    ),
    Mutant(
        "a-call-needs-no-inbox",
        f"{MANAGER}/service/agent_endpoints.py",
        "if not message.data and name in self._by_name:",
        "if False:",
        AS_ANOTHER,
    ),
    Mutant(
        "a-job-gets-any-bucket",
        f"{MANAGER}/features/jobs/rights.py",
        "if n not in (own.buckets or ())",
        "if False",
        RIGHTS + "a_job_gets_no_bucket_or_stream_that_its_agent_lacks",
    ),
    Mutant(
        "the-server-imports-its-own-api",
        f"{MANAGER}/trust/jwts.py",
        "[jetstream.api_import(keys.system.public)]",
        "[]",
        CLIENTS + "the_jwt_that_a_retirement_pushes_imports_the_api_itself",
    ),
    Mutant(
        "an-old-server-is-trusted-with-bytes",
        f"{FEATURE}/rules.py",
        "_COUNTS_BYTES_EXACTLY = (2, 10, 5)",
        "_COUNTS_BYTES_EXACTLY = (2, 9, 0)",
        RULES + "a_stream_on_an_old_server_runs_out_of_entries_before_bytes",
    ),
    Mutant(
        "an-entry-size-is-lowered-over-larger-entries",
        f"{FEATURE}/rules.py",
        'wanted["max_msg_size"] < _bound(config, "max_msg_size")',
        "False",
        RULES + "a_change_that_would_lose_data_is_refused",
    ),
    Mutant(
        "two-hosts-change-streams-at-once",
        f"{FEATURE}/lock.py",
        "if holder is not None and not holder.expired:",
        "if False:",
        STREAMS + "an_apply_waits_while_another_host_holds_the_lock_and_its_lease",
    ),
    Mutant(
        "a-stream-is-changed-without-the-lock",
        f"{FEATURE}/declarations.py",
        "await self._lock.confirm()",
        "pass",
        RULES + "a_host_that_has_lost_the_lock_changes_nothing_more",
    ),
    Mutant(
        "any-disk-affords-a-stream",
        f"{FEATURE}/rules.py",
        "if needed > (free + stored) // 2:",
        "if False:",
        STREAMS + "agents_cannot_fill_the_disk_that_the_store_needs",
    ),
    Mutant(
        "a-size-is-lowered-unchecked",
        f"{FEATURE}/rules.py",
        "if loss := next(_losses(existing, wanted, now), None):",
        "if loss := None:",
        STREAMS + "a_limit_is_not_lowered_below_what_is_stored",
    ),
    Mutant(
        "a-size-is-lowered-under-writers",
        f"{FEATURE}/declarations.py",
        "elif rules.tightens(existing[name], writes[name]):",
        "elif False:",
        RULES + "a_size_is_not_lowered_below_what_was_written_since_the_plan",
    ),
    Mutant(
        "any-file-changes-a-stream",
        f"{FEATURE}/declarations.py",
        "found is None or owns(found.owner) or request.adopt",
        "True",
        STREAMS + "two_files_that_declare_the_same_one_do_not_fight",
    ),
    Mutant(
        "streams-are-declared-beside-an-older-manager",
        f"{FEATURE}/hosts.py",
        "is_older = host.revision < revisions.newest()",
        "is_older = False",
        STREAMS + "they_are_refused_while_a_host_runs_an_earlier_release",
    ),
]
