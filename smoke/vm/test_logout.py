"""A fleet that `cotal up` starts in a real login session."""

from smoke.vm import images
from smoke.vm.guest import eventually

COTAL = f"{images.PREFIX}/bin/cotal"


def up_and_log_out(guest):
    """Return what `cotal up` warns of, and the session, which may still be closing."""
    done = guest.run(f"su --login ada -c '{COTAL} up --timeout 240 >&2; echo $XDG_SESSION_ID'")
    assert "serving" in done.stderr, done
    return done.stderr, done.stdout.strip()


def test_up_warns_exactly_where_a_logout_ends_the_fleet(guest):
    said, session = up_and_log_out(guest)
    assert "logout" not in said
    state = f"loginctl show-session --value --property State {session}"
    eventually(lambda: guest.sh(state) == "closing")
    guest.sh("cotal status --components; cotal down --with-agents", "ada")

    guest.write("/etc/systemd/logind.conf.d/kill.conf", "[Login]\nKillUserProcesses=yes\n")
    guest.sh("systemctl restart systemd-logind")
    said, _ = up_and_log_out(guest)
    assert "will end at logout" in said
    eventually(lambda: guest.run("sleep 1; pgrep --uid ada --full cotal_").returncode == 1)
