"""What cannot be confined is refused, with a reason. It never runs unconfined."""

import shutil

import pytest

from smoke.rig import hosts
from smoke.rig.processes import descendants, until
from smoke.rig.repos import script_at
from smoke.rig.sandboxes import Yard, need_bubblewrap

TOUCH = ["sh", "-c", "touch ran; exec sleep 3600"]


def forbidding_namespaces(folder):
    """Return the real bubblewrap, on a stand-in for a host that allows no user namespace."""
    inside = 'echo 0 >/proc/sys/user/max_user_namespaces && exec "$0" "$@"'
    line = f"exec unshare --map-root-user sh -c '{inside}' {need_bubblewrap()} \"$@\""
    return script_at(folder / "bwrap", f"#!/bin/sh\n{line}\n")


def test_a_host_without_bubblewrap_says_so(site):
    yard, only = Yard(site), site.flag("only")
    only.mkdir()
    (only / "nats-server").symlink_to(shutil.which("nats-server") or "/usr/sbin/nats-server")
    site.env["PATH"] = str(only)

    assert "apt install bubblewrap" in yard.start().refusal(["/bin/sh", "-c", ": > ran"])

    assert not (yard.work / "ran").exists()


def test_a_host_that_forbids_namespaces_says_so_and_is_not_chosen(sites):
    a, b = sites("a"), sites("b")
    yard = Yard(a)
    a.env["PATH"] = f"{forbidding_namespaces(a.flag('bin')).parent}:{a.env['PATH']}"
    a.configure(host_name="a", lease=hosts.LEASE)
    assert "unprivileged user namespaces" in yard.start().refusal(TOUCH)
    assert not (yard.work / "ran").exists()

    hosts.invite(a, b).start()

    for name in ("one", "two", "three", "four"):
        assert a.json("spawn", name, "--sandbox", "--cwd", "work", "--", *TOUCH)["host"] == "b"
    assert "unprivileged user namespaces" in yard.refusal(on="a")


def test_a_restart_that_cannot_be_confined_waits_until_it_can(site):
    yard, bwrap = Yard(site), site.flag("bin/bwrap")
    working = f'#!/bin/sh\nexec {need_bubblewrap()} "$@"\n'
    site.env["PATH"] = f"{script_at(bwrap, working).parent}:{site.env['PATH']}"
    yard.start().spawn("a", "echo ran; exec sleep 3600", restart="always")
    until(lambda: site.output("a"))

    forbidding_namespaces(bwrap.parent)
    site.cotal("signal", "a", "SIGKILL")

    until(lambda: "cannot make a sandbox" in site.agent("a").get("note", ""))
    assert site.output("a") == "ran\n"
    script_at(bwrap, working)
    until(lambda: site.output("a") == "ran\nran\n")


@pytest.mark.slow
def test_a_keeper_of_the_first_release_is_given_no_sandboxed_agent(site, release):
    yard = Yard(site)
    release.cotal(site, "up")
    release.cotal(site, "down")

    assert "earlier release, without `sandbox`" in yard.start().refusal(TOUCH)


def test_a_path_or_program_that_is_missing_inside_is_named(yard):
    interpreter = yard.user_home / "private/sh"
    interpreter.parent.mkdir()
    shutil.copy("/bin/sh", interpreter)
    script_at(yard.work / "run", f"#!{interpreter}\nsleep 3600\n")

    assert "its interpreter is missing" in yard.refusal(["./run"])
    assert "no such program: 'absent' in the sandbox" in yard.refusal(["absent"])
    assert "/absent to the sandbox: it does not exist" in yard.refusal(writable=["~/absent"])
    assert "cannot enter the directory" in yard.refusal(cwd=str(yard.work / "absent"))
    assert "the kernel's files cannot be granted" in yard.refusal(writable=["/proc/sys"])
    for path in ("/", "/tmp"):
        assert "the sandbox has its own" in yard.refusal(writable=[path])
    until(lambda: "bwrap" not in [process.name() for process in descendants()])
    assert yard.spawn("a", ["./run"], readable=[interpreter])["state"] == "running"


def test_a_directory_under_readable_is_read_only_unless_it_is_under_writable_too(yard):
    (uploads := yard.work / "uploads").mkdir()
    attempts = ["ls uploads", "touch uploads/new", "touch new"]

    assert (
        yard.allowed(attempts, "a", readable=[yard.work], writable=[str(uploads)]) == attempts[:2]
    )
    assert yard.allowed(attempts, "b", readable=[yard.work], writable=[str(yard.work)]) == attempts


def test_an_agent_whose_directory_is_the_home_directory_is_warned_of(yard):
    def warnings(name, cwd, *more):
        flags = "--sandbox", "--cwd", cwd, *more
        return yard.site.cotal("spawn", name, *flags, "--", *TOUCH).stderr

    assert "can write your home directory" in warnings("a", "user")
    assert warnings("b", "work") == ""
    assert "can write your home directory" in warnings("c", "work", "--writable", "~")
    assert "can write" not in warnings("d", "user", "--readable", "~")
