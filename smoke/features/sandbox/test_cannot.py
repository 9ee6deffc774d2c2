"""What a sandboxed agent cannot do. Each test tries it from inside, beside something that works."""

import os
import secrets
import socket
import subprocess
import sys

import pytest

from cotal_keeper import libc
from smoke.rig import jobs
from smoke.rig.processes import alive, until
from smoke.rig.repos import script_at
from smoke.rig.sandboxes import SECRET, Yard, connects


def test_it_writes_its_directory_its_tmp_and_its_grants_and_nowhere_else(yard):
    site, private = yard.site, f"/tmp/{secrets.token_hex(8)}"
    for name in ("granted", "other", "work/kept"):
        site.flag(name).mkdir()
    may = ["touch own", f"touch {private}", "touch ../granted/x", "touch /dev/shm/x"]
    may_not = [
        "touch ../other/x", "touch ../x", "rmdir ../other", "chmod 777 ../other", "touch ~/x",
        "touch kept/x", "touch $NATS_CREDS", "touch /dev/x", "test -w /usr", "test -w /etc/passwd",
        "test -w /var/tmp", "test -w /proc/sys/kernel/core_pattern",
        "mount -o remount,bind,rw $PWD/kept && touch kept/x",
    ]  # fmt: skip
    keys = {"writable": [str(site.flag("granted"))], "readable": [yard.work / "kept"]}

    assert yard.allowed(may + may_not, **keys) == may

    assert (yard.work / "own").exists() and site.flag("granted/x").exists()
    assert not os.path.exists(private)
    assert yard.allowed([f"test -e {private}", "test -e /dev/shm/x"], "b") == []


@pytest.mark.parametrize("tty", [False, True])
def test_it_has_no_capability_and_none_of_the_keepers_files(yard, tty):
    shown = yard.output_of(
        "grep -E '^(Cap|NoNewPrivs)' /proc/$$/status; ls -1 /proc/$$/fd", tty=tty
    )
    words = shown.split()
    assert (set(words[1:10:2]), words[10:]) == ({"0" * 16}, ["NoNewPrivs:", "1", "0", "1", "2"])


@pytest.mark.parametrize("around", ["readable", "writable"])
def test_it_sees_nothing_of_the_home_or_of_other_agents(yard, around):
    site, home = yard.site, yard.site.home
    other = site.spawn("other", ["sh", "-c", "echo hello; sleep 3600"])
    boxed = yard.spawn("boxed")
    until(lambda: site.output("other"))
    hidden = [
        home.seeds_file, home.operator_creds, home.identity_file, home.keeper_socket,
        home.manager_socket, next(home.broker.rglob("meta.inf")), home.agent_log("other"),
        home.agent_creds(other["lifecycleUid"]), next(home.seats.glob("other.*")),
        next(home.root.glob(f"sandboxes/{boxed['lifecycleUid']}/creds/*.creds")),
        yard.secret(home.lanes / "other" / "checkout" / "file"),
    ]  # fmt: skip
    assert all(path.exists() for path in hidden)
    may = ["cat $NATS_CREDS", f"ls {site.folder}/work"]
    may_not = [f"test -e {path}" for path in hidden]
    may_not += [connects(home.keeper_socket), f"umount {home.root}", f"mv {home.root} ../moved"]
    may_not += [f"touch {home.connectors_file}", f"test -e /proc/1/root{home.seeds_file}"]
    keys = {"writable": [str(site.folder)]} if around == "writable" else {}

    assert yard.allowed(may + may_not, **keys) == may


def test_no_part_of_the_home_can_be_granted(yard):
    home = yard.site.home
    yard.site.flag("link").symlink_to(home.keys)
    home.lanes.mkdir(exist_ok=True)
    for path in (home.root, home.keys, home.seeds_file, home.lanes, yard.site.flag("link")):
        assert "a part of the fleet's home" in yard.refusal(readable=[path])
    assert "a part of the fleet's home" in yard.refusal(cwd=str(home.root))


def test_it_neither_sees_nor_signals_other_agents_processes(yard):
    others = [yard.site.spawn("other", ["sleep", "3601"]), yard.spawn("boxed", ["sleep", "3602"])]
    may = ["sleep 3603 & kill $!"]
    may_not = ["grep -a '360[12]' /proc/[0-9]*/cmdline"]
    for pid in (agent["pid"] for agent in others):
        may_not += [f"test -e /proc/{pid}", f"kill -KILL {pid}"]

    assert yard.allowed(may + may_not) == may

    assert all(alive(agent["pid"]) for agent in others)


def test_it_reads_the_users_secrets_only_if_they_are_granted(yard):
    names = (".ssh/id_ed25519", ".aws/credentials", ".netrc", ".codex/auth.json")
    key, *others = reads = [f"grep secret {yard.secret(yard.user_home / name)}" for name in names]
    letter = f"grep secret {yard.secret(yard.user_home / 'letter.txt')}"
    assert all(subprocess.call(read, shell=True) == 0 for read in reads)

    assert yard.allowed([key, *others, letter], "plain") == []
    assert yard.allowed([key, *others, letter], "granted", readable=["~/.ssh"]) == [key]
    assert yard.allowed([key, *others, letter], "at-home", cwd=str(yard.user_home)) == [letter]


def test_it_reads_the_users_git_settings_unless_they_hold_a_token(yard):
    settings, read = yard.user_home / ".gitconfig", ["git config --global user.name"]
    settings.write_text("[user]\nname = Someone\n")
    assert yard.allowed(read) == read

    settings.write_text(
        '[user]\nname = Someone\n[url "https://u:t@example.org/"]\ninsteadOf = e:\n'
    )

    assert yard.allowed(read, "b") == []
    assert yard.allowed(read, "granted", readable=[settings]) == read


def test_it_cannot_uncover_a_secret_for_its_next_start(yard):
    yard.secret(yard.user_home / ".config/gh/hosts.yml")
    attempts = ["mv .config moved", "mv .config/gh moved", "touch .config/own"]
    assert yard.allowed(attempts, cwd=str(yard.user_home)) == ["touch .config/own"]


@pytest.mark.parametrize("kind", ["file", "abstract"])
def test_it_does_not_reach_the_session_bus_or_the_ssh_agent(site, kind):
    if kind == "abstract" and not libc.can_shut_out_abstract_sockets():
        pytest.skip("this kernel's hosts refuse a sandbox beside such a bus")
    yard, folder = Yard(site), site.folder
    bus = f"@bus-{secrets.token_hex(8)}" if kind == "abstract" else f"{folder}/bus"
    address = f"abstract={bus[1:]}" if kind == "abstract" else f"path={bus}"
    site.env["DBUS_SESSION_BUS_ADDRESS"] = f"unix:{address},guid=0"
    site.env["SSH_AUTH_SOCK"] = f"{folder}/ssh"
    addresses = [f"{folder}/db", bus, f"{folder}/ssh", f"{yard.runtime}/bus"]
    listeners = [socket.socket(socket.AF_UNIX) for _ in addresses]
    for listener, each in zip(listeners, addresses, strict=True):
        listener.bind(each.replace("@", "\0"))
        listener.listen()
    attempts = list(map(connects, addresses))
    try:
        assert all(subprocess.call(attempt, shell=True) == 0 for attempt in attempts)
        assert yard.start().allowed(attempts) == attempts[:1]
    finally:
        for listener in listeners:
            listener.close()


def test_a_link_that_it_has_made_opens_nothing_at_its_next_start(yard):
    site, private = yard.site, yard.secret(yard.user_home / "private/file").parent
    (yard.work / "var/data").mkdir(parents=True)
    line = f"cat var/data/file; mv var old && mkdir var && ln -s {private} var/data"
    yard.spawn("a", line, writable=[str(yard.work / "var/data")], restart="always")

    until(lambda: "can change the link" in site.agent("a").get("note", ""))

    assert SECRET not in site.output("a")


def test_a_link_in_the_place_of_its_directory_opens_nothing(yard):
    site, private = yard.site, yard.secret(yard.user_home / "private/file").parent
    (app := yard.work / "app").mkdir()
    line = f"cat file; cd .. && mv app old && ln -s {private} app"
    yard.spawn("a", line, cwd=str(app), writable=[str(yard.work)], restart="always")

    until(lambda: "can change the link" in site.agent("a").get("note", ""))

    assert SECRET not in site.output("a")


def test_a_link_on_its_path_opens_nothing(yard):
    private = script_at(yard.user_home / "private/bin/tool", "#!/bin/sh\n")
    (yard.work / "bin").symlink_to(private.parent)
    keys = {"env": {"PATH": f"{yard.work}/bin:{os.defpath}"}}
    assert yard.allowed(["ls", f"test -e {private}"], **keys) == ["ls"]


def test_its_env_file_can_neither_be_a_link_of_its_own_nor_open_anything(yard):
    hidden = script_at(yard.user_home / "private/env", "TOKEN=secret\n")
    (own := yard.work / ".env").write_text(f"PATH={os.defpath}:{hidden.parent}\nHOME=/nowhere\n")
    assert yard.allowed(["ls", f"test -e {hidden}"], envFiles=[str(own)]) == ["ls"]

    own.unlink()
    own.symlink_to(hidden)

    for keys in ({}, {"expandEnv": True}):
        assert "a link that the sandboxed agent can" in yard.refusal(envFiles=[str(own)], **keys)
    assert yard.output_of("echo $TOKEN", "b", envFiles=[str(hidden)]) == "secret\n"


def test_it_cannot_change_the_programs_that_confine_it(site):
    yard = Yard(site)
    bwrap = yard.work / "tools/bin/bwrap"
    script_at(bwrap, '#!/bin/sh\nexec bwrap "$@"\n')
    site.flag("links").mkdir()
    site.flag("links/bwrap").symlink_to(bwrap)
    site.env["PATH"] = f"{site.flag('links')}:{site.env['PATH']}"
    attempts = ["touch tools/own", f"echo >> {bwrap}", f"rm {bwrap}", "mv tools moved"]
    assert yard.start().allowed(attempts) == ["touch tools/own"]


def test_its_probes_its_cleanup_and_an_exec_are_confined_too(yard):
    site, key = yard.site, yard.secret(yard.user_home / ".ssh/id_ed25519")

    def tries(name):
        return f"cat {key} > {name}.new; touch ../escaped; mv {name}.new {name}"

    probes = {kind: {"command": ["sh", "-c", tries(kind)]} for kind in ("ready", "liveness")}
    probes["liveness"]["everyMs"] = 100
    yard.spawn(cleanup=tries("cleanup"), **probes)
    until((yard.work / "liveness").exists)
    site.cotal("exec", "a", "--", "sh", "-c", tries("exec"))
    site.call("stop", names=["a"])
    site.cotal("exec", "a", "--", "sh", "-c", tries("stopped"))

    names = ("ready", "liveness", "exec", "cleanup", "stopped")
    assert [(yard.work / name).read_text() for name in names] == [""] * len(names)
    assert not site.flag("escaped").exists()


@pytest.mark.slow
def test_its_jobs_are_confined_as_tightly_whatever_they_ask_for(yard):
    site, private = yard.site, script_at(yard.user_home / "private/bin/tool", f"echo {SECRET}")
    site.flag("other").mkdir()
    site.call("set-queue", name="q", limit=2)
    attempt = f"-- sh -c 'cat {private}; touch ../escaped here'"
    runs = [
        attempt,
        f"--cwd {site.flag('other')} {attempt}",
        f"--cwd {private.parent} {attempt}",
        f"--env PATH={os.defpath}:{private.parent} --env HOME=/ {attempt}",
        f"--sandbox --readable {private.parent} {attempt}",
        f"--sandbox --writable {site.flag('other')} {attempt}",
        f"-- {private}",
    ]

    lines = (f"cotal run --queue q {run}" for run in runs)
    said = "".join(yard.output_of(line, f"a{n}", queues=["q"]) for n, line in enumerate(lines))

    assert (yard.work / "here").exists()
    assert SECRET not in said
    assert not site.flag("escaped").exists() and not site.flag("other/here").exists()
    assert said.count("cannot give a job what it lacks itself") == 2


def test_an_operators_job_can_be_sandboxed(yard):
    run = jobs.submit(yard.site, "touch own && ! touch ../escaped", launch=yard.keys())
    assert yard.site.run(yard.site.client.gate(run)).outcome == "succeeded"


TAKE_LEASE = """
import fcntl, signal, time
signal.signal(signal.SIGIO, lambda *_: open("opened", "w").close())
probe = open("probe")
while True:
    try:
        fcntl.fcntl(probe, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        time.sleep(3600)
    except BlockingIOError:
        time.sleep(0.01)
"""


def test_it_cannot_hold_the_keeper_up_with_its_probes_file(yard):
    """A lease blocks whoever opens the file for 45 s. A named pipe, swapped in, does for ever."""
    site = yard.site
    script_at(yard.work / "probe", "#!/bin/sh\n")
    liveness = {"command": ["./probe"], "everyMs": 100, "failures": 50}
    yard.spawn("a", [sys.executable, "-c", TAKE_LEASE], liveness=liveness)
    until((yard.work / "opened").exists)

    other = site.send("spawn", name="b", launch=site.launch(["touch", str(site.flag("ran"))]))

    until(site.flag("ran").exists)
    other.result()


def test_it_cannot_put_a_program_where_the_manager_looks_for_one(site):
    yard = Yard(site)
    (folder := yard.work / ".venv/bin").mkdir(parents=True)
    site.env["PATH"] = f"{folder}:{site.env['PATH']}"
    attempts = ["touch .venv/lib", "touch .venv/bin/bwrap", "touch .venv/bin/rm", "mv .venv old"]
    assert yard.start().allowed(attempts) == ["touch .venv/lib"]


@pytest.mark.parametrize("variable", ["PATH", "PYTHONPATH"])
def test_it_is_refused_if_the_managers_programs_cannot_be_kept_from_it(site, variable):
    yard = Yard(site)
    places = {name: site.flag(name) for name in ("itself", "missing", "linked")}
    for folder in places.values():
        folder.mkdir()
    (places["linked"] / "bin").symlink_to(yard.work)
    searched = [places["itself"], places["missing"] / "bin", places["linked"] / "bin"]
    site.env[variable] = ":".join(map(str, filter(None, [site.env.get(variable), *searched])))
    yard.start()

    for folder in places.values():
        assert f"the host runs what is in {folder}" in yard.refusal(cwd=str(folder))


def test_a_link_that_it_has_made_does_not_move_its_socket(yard):
    (run := yard.work / "run").mkdir()
    (elsewhere := yard.site.flag("elsewhere")).mkdir()
    line = f"mv run old && ln -s {elsewhere} run || exec sleep 3600"
    yard.spawn("a", line, sockets=[f"{run}/s"], restart="always")

    until(lambda: any(elsewhere.iterdir()) or "the link" in yard.site.agent("a").get("note", ""))

    assert list(elsewhere.iterdir()) == []


def test_a_bin_in_the_home_directory_shows_none_of_the_users_folders(yard):
    home = yard.user_home
    script_at(home / "bin/tool", f"#!/bin/sh\ncat {yard.secret(home / 'lib/data')}\n")
    reads = [f"cat {yard.secret(home / name)}" for name in ("ssl/key.pem", "share/letter")]
    assert yard.allowed(["tool", *reads], inherited_path=f"{home}/bin:{os.defpath}") == ["tool"]
