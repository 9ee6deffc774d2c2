"""What today's `cotal` says to someone who has installed it, and has not yet upgraded the fleet."""


def test_what_the_manager_lacks_is_not_blamed_on_the_user_or_called_an_outage(site, release):
    site.start(command=release.manager)
    said = site.cotal("send", "operator", "hello", code=3).stderr
    assert "a manager runs, but does not offer `send`" in said and "`cotal upgrade`" in said
    said = site.cotal("spawn", "a", "--may-message", "b", "--", "sleep", "1h", code=2).stderr
    assert "earlier release, which does not know `mayMessage`" in said and "`cotal upgrade`" in said


def test_its_read_only_credential_is_sent_for_a_new_one_and_not_for_an_admins(site, release):
    site.start(command=release.manager)
    site.cotal("creds", "issue", "ada", "--role", "read-only", "--out", "ada.creds")
    site.kill_manager()
    site.start()
    assert "have a new one issued" in site.cotal("who", "--creds", "ada.creds", code=1).stderr
    assert "admin role" in site.cotal("stop", "x", "--creds", "ada.creds", code=1).stderr
    site.cotal("creds", "revoke", "ada")
    site.cotal("creds", "issue", "ada", "--role", "read-only", "--out", "ada.creds", "--force")
    site.cotal("who", "--creds", "ada.creds")
