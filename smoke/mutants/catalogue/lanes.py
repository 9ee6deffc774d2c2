"""Faults by which a lane loses or leaks work."""

from smoke.mutants.mutant import MANAGER, Mutant

LANES = f"{MANAGER}/features/lanes"
LFS = "smoke/features/lanes/test_lane_lfs.py::test_"
HOOKS = "smoke/features/lanes/test_lane_hooks.py::test_"
CHECKOUTS = "smoke/features/lanes/test_lane_checkouts.py::test_"
LAST_COPY = CHECKOUTS + "removal_finds_the_last_copy_of_anything_that_git_does_not_ignore"

MUTANTS = [
    Mutant(
        "lfs-objects-stay-on-the-host",
        f"{LANES}/git/folder.py",
        "await server.upload(pointers, storage)",
        "pass",
        LFS + "lfs_works_though_git_lfs_install_was_never_run_and_for_a_lane_that_comes_after",
    ),
    Mutant(
        "a-landing-overlooks-the-bases-lfs-objects",
        f"{LANES}/git/folder.py",
        "pointers += await lfs.checked_out(merge, merged)",
        "pass",
        LFS + "a_base_that_lacks_an_object_takes_only_the_lane_that_mends_it",
    ),
    Mutant(
        "removal-uploads-no-lfs-object",
        f"{LANES}/git/folder.py",
        'await lfs.LfsServer(self._url, work, "HEAD").upload(public, storage)',
        "pass",
        LFS + "removal_uploads_an_object_that_the_repository_has_lost",
    ),
    Mutant(
        "a-push-by-the-first-release-counts-as-whole",
        f"{LANES}/git/folder.py",
        "== head == _text_of(self._pushed)",
        "== head",
        LFS + "lanes_that_the_last_release_made_go_on_and_their_lfs_objects_are_saved",
    ),
    Mutant(
        "the-pre-push-hook-is-not-asked",
        f"{LANES}/git/folder.py",
        "await self._pre_push.require_consent(source, commit, branch)",
        "pass",
        HOOKS + "the_hook_and_the_server_each_govern_the_push_that_lands",
    ),
    Mutant(
        "lfs-objects-go-up-before-the-hook-agrees",
        f"{LANES}/git/folder.py",
        "await server.download(pointers, storage)",
        "await server.upload(pointers, storage)",
        HOOKS + "the_content_of_a_refused_lfs_file_is_not_uploaded",
    ),
    Mutant(
        "a-rewrite-keeps-a-refused-commit",
        f"{LANES}/git/folder.py",
        '"-p", theirs)',
        '"-p", _SENT)',
        HOOKS + "a_commit_that_the_server_refused_is_not_sent_again_after_an_amend",
    ),
    Mutant(
        "the-hook-runs-in-the-agents-checkout",
        f"{LANES}/git/hooks.py",
        "if not await self._needs_copy(source, hooks):",
        "if True:",
        HOOKS + "a_hook_that_reads_the_files_judges_the_commit_that_is_pushed",
    ),
    Mutant(
        "a-window-is-not-looked-at-after-the-hook",
        f"{LANES}/steps.py",
        "        return await self._why_stop_landing(landing)\n",
        "        return None\n",
        HOOKS + "a_window_that_closes_while_the_hook_runs_holds_the_lane_back",
    ),
    Mutant(
        "the-host-pushes-tags",
        f"{LANES}/git/hooks.py",
        '"--no-follow-tags"',
        '"--no-force"',
        HOOKS + "the_users_push_settings_are_obeyed_and_publish_nothing_more",
    ),
    Mutant(
        "a-check-lacks-the-remote-tracking-refs",
        f"{LANES}/git/copies.py",
        '_PRIVATE_REFS = "refs/cotal/"',
        '_PRIVATE_REFS = "refs/remotes/origin/other"',
        CHECKOUTS + "a_check_sees_the_agents_refs_branch_and_settings_also_at_landing",
    ),
    Mutant(
        "a-borrowed-submodule-commit-counts-as-published",
        f"{LANES}/git/submodules.py",
        "await _is_published(inner, target)",
        "await inner.has(target)",
        CHECKOUTS + "a_submodule_commit_that_only_the_checkout_has_lands_once_it_is_pushed",
    ),
    Mutant(
        "only-the-last-commits-gitlinks-are-followed",
        f"{LANES}/git/submodules.py",
        "commit), *earlier]",
        "commit)]",
        CHECKOUTS + "a_landing_is_refused_if_a_fresh_clone_could_not_follow_a_gitlink",
    ),
    Mutant(
        "removal-overlooks-marked-files",
        f"{LANES}/git/unsaved.py",
        "names += await _hidden_changes(repository)",
        "pass",
        LAST_COPY + "[assume-unchanged]",
    ),
    Mutant(
        "removal-trusts-remote-tracking-refs",
        f"{LANES}/git/remotes.py",
        "await _present(repository, tips))",
        '[*await _present(repository, tips), *await repository.records("rev-parse", "--remotes")])',
        LAST_COPY + "[deleted-upstream]",
    ),
    Mutant(
        "removal-overlooks-a-submodule-that-was-taken-out",
        f"{LANES}/git/unsaved.py",
        'os.walk(git_dir / "modules")',
        "()",
        LAST_COPY + "[submodule-taken-out]",
    ),
    Mutant(
        "removal-does-not-look-again-after-the-agent-ends",
        f"{LANES}/steps.py",
        " or was_running:",
        ":",
        CHECKOUTS + "removal_keeps_what_the_agent_writes_after_the_files_were_looked_at",
    ),
    Mutant(
        "output-is-cut-in-silence",
        f"{LANES}/processes.py",
        "if self._is_cut:",
        "if False:",
        CHECKOUTS + "no_decision_is_taken_from_output_that_was_cut",
    ),
    Mutant(
        "the-hosts-merge-hides-an-amended-commit-from-the-hook",
        f"{LANES}/git/folder.py",
        "await self._pre_push.require_consent_to_rewrite(head, branch)",
        "pass",
        HOOKS + "a_hook_that_reads_only_the_last_commit_is_shown_the_one_that_was_amended",
    ),
    Mutant(
        "removal-takes-an-edited-file-for-untouched",
        f"{LANES}/git/unsaved.py",
        "if stored[name] == blob}",
        "}",
        CHECKOUTS + "files_that_were_committed_before_their_attributes_block_nothing",
    ),
    Mutant(
        "a-check-shares-the-agents-lfs-storage",
        f"{LANES}/git/copies.py",
        "await _lend_lfs_objects(work, copy)",
        "await share_lfs_objects(work, copy)",
        LFS + "a_check_that_prunes_lfs_objects_leaves_the_agents_alone",
    ),
    Mutant(
        "a-hook-shares-the-agents-lfs-storage",
        f"{LANES}/git/hooks.py",
        'await copy.git("config", "lfs.allowIncompletePush", "true")',
        "await copies.share_lfs_objects(self.work, copy)",
        LFS + "a_hook_that_prunes_lfs_objects_leaves_the_agents_alone",
    ),
    Mutant(
        "a-hook-must-upload-objects-that-its-copy-lacks",
        f"{LANES}/git/hooks.py",
        '"lfs.allowIncompletePush", "true"',
        '"lfs.allowIncompletePush", "false"',
        LFS + "a_hook_that_also_calls_git_lfs_loses_no_object_of_an_earlier_commit",
    ),
]
