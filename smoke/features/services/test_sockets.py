"""The sockets that the keeper holds, ports for replicas, and the probes on both."""

import os
import socket

import pytest

from smoke.rig import fleets, hosts, keepers, tools
from smoke.rig.fleets import apply, pids
from smoke.rig.processes import kill, until
from smoke.rig.services import PYTHON, answer, ask, connect, is_open, web


def on_socket(port, version="v1", more="", name="web"):
    return f"{name}: {{{web(version)}, sockets: ['127.0.0.1:{port}', ./web.sock]{more}}}\n"


def test_a_connection_waits_through_every_kind_of_restart_and_a_stop_closes_the_port(fleet, port):
    path, asleep = fleet.folder / "web.sock", fleet.flag("asleep.v1")
    apply(fleet, on_socket(port))
    assert ask(port) == ask(path) == ["web", "v1", str(pids(fleet)["web"])]

    asleep.touch()
    kill(pids(fleet)["web"])
    waiting = [connect(port), connect(path)]
    fleet.call("restart", names=["web"])
    keepers.kill_one(fleet.home, "keeper")
    keepers.kill_one(fleet.home, "standby")
    fleet.kill_manager()
    fleet.start()
    apply(fleet, on_socket(port, "v2"))
    assert [answer(client)[:2] for client in waiting] == [["web", "v2"]] * 2

    fleet.call("stop", names=["web"])
    assert (is_open(port), path.exists()) == (False, False)
    fleet.call("start", names=["web"])
    assert ask(port)[:2] == ["web", "v2"]


def test_a_socket_stays_open_while_an_apply_passes_it_to_other_names(fleet, port):
    fleet.flag("asleep.v1").touch()
    apply(fleet, on_socket(port))
    waiting = connect(port)
    apply(fleet, on_socket(port, "v2", ", replicas: 2"))
    assert answer(waiting)[1] == "v2"
    until(lambda: len({ask(port)[0] for _ in range(50)}) == 2, "both replicas answer")
    fleet.call("stop", names=["web-1"])
    assert ask(port)[0] == "web-2"
    fleet.call("rm", names=["web"])
    assert not is_open(port)


@pytest.mark.parametrize("probe", ["ready: {http: /}", "liveness: {tcp: PORT}"])
def test_more_replicas_than_a_probe_can_tell_apart_are_refused(fleet, port, probe):
    probe = probe.replace("PORT", str(port))
    request = fleets.request(fleet, on_socket(port, more=f", replicas: 101, {probe}"))
    assert "only 100 apart" in fleet.refusal("apply", **request).message
    apply(fleet, on_socket(port, more=f", replicas: 1, {probe}"))
    assert "only 100 apart" in fleet.cotal("scale", "web", "101", code=2).stderr
    assert list(pids(fleet)) == ["web-1"]
    request = fleets.request(fleet, on_socket(port, more=", replicas: 101"), dry_run=True)
    assert len(fleet.call("apply", **request)["changes"]) == 101


def test_the_port_of_an_agent_that_has_failed_for_good_is_closed(fleet, port):
    fleet.spawn("a", ["sh", "-c", "exit 3"], restart="never", sockets=[f"localhost:{port}"])
    fleet.await_agent("a", state="failed")
    until(lambda: not is_open(port))


def test_an_address_that_is_taken_refuses_the_apply_before_anything_changes(fleet, port):
    other = "other: {command: [sleep, '%d']}\n"
    apply(fleet, other % 3600)
    fleet.spawn("owner", sockets=[f"127.0.0.1:{port + 1}"])
    (fleet.folder / "file").write_text("precious")
    before = pids(fleet)
    with socket.create_server(("127.0.0.1", port)):
        for address, why in {
            f"127.0.0.1:{port}": "it is taken",
            f"localhost:{port + 1}": "the agent owner has it",
            "./file": "it is taken",
            "./missing/web.sock": "its folder does not exist",
        }.items():
            agents = other % 3601 + f"web: {{{web('v1')}, sockets: '{address}'}}"
            assert why in fleet.refusal("apply", **fleets.request(fleet, agents)).message
    assert (pids(fleet), (fleet.folder / "file").read_text()) == (before, "precious")

    fleets.write(fleet, on_socket(port) + on_socket(port, name="twin"))
    assert "web has the socket" in fleet.cotal("apply", "-f", "fleet.yaml", code=2).stderr
    fleets.write(fleet, "web: {command: serve, sockets: ['0.0.0.0:80', '[::]:80', localhost:80]}")
    refused = fleet.cotal("apply", "-f", "fleet.yaml", code=2).stderr
    assert "0.0.0.0:80 and localhost:80, which overlap" in refused


def test_a_move_to_an_overlapping_address_is_refused_unless_one_replacement_frees_it(fleet, port):
    agents = f"web: {{{web('v1')}, replicas: %d, sockets: %s}}"
    new, old = f"127.0.0.1:{port}", f"[::ffff:127.0.0.1]:{port}"
    for replicas, wanted in ((2, [new]), (1, [old, new])):
        apply(fleet, agents % (replicas, [old]))
        before = pids(fleet)
        refusal = fleet.refusal("apply", **fleets.request(fleet, agents % (replicas, wanted)))
        assert "its set first" in refusal.message
        assert pids(fleet) == before
    apply(fleet, agents % (1, [new]))
    assert ask(port)[2] == str(pids(fleet)["web-1"])


def test_of_two_agents_that_ask_for_an_address_at_once_only_one_gets_it(fleet, port):
    launch = fleet.launch(sockets=[f"127.0.0.1:{port}"])
    spawns = [fleet.send("spawn", name=name, launch=launch) for name in "abcd"]
    errors = [str(error) for spawn in spawns if (error := spawn.exception(60))]
    assert (["has it" in error for error in errors], len(fleet.agent_pids())) == ([True] * 3, 1)


def test_a_program_that_listens_by_itself_can_move_to_the_keepers_socket_and_back(fleet, port):
    by_itself = f"web: {{{web('v1')}, port: {port}, stopScope: main, ready: {{tcp: $PORT}}}}"
    apply(fleet, by_itself)
    apply(fleet, on_socket(port, "v2"))
    assert ask(port)[1] == "v2"
    apply(fleet, by_itself)
    assert (ask(port)[1], fleet.agent("web")["restarts"]) == ("v1", 0)


@pytest.mark.parametrize("probe", ["http: /", "tcp: PORT"])
def test_an_old_replica_does_not_vouch_for_a_new_one_on_the_socket_they_share(fleet, port, probe):
    more = ", replicas: 2, ready: {%s, timeout: %s}"
    probe = probe.replace("PORT", str(port))
    apply(fleet, on_socket(port, "v1", more % (probe, "60s")))
    fleet.flag("asleep.v2").touch()
    broken = fleets.request(fleet, on_socket(port, "v2", more % (probe, "1s")))
    assert "halted" in fleet.refusal("apply", **broken).message
    assert ask(port)[:2] == ["web-2", "v1"]


def test_a_replica_that_fails_a_roll_stops_taking_connections_until_the_next_roll(fleet, port):
    more = ", replicas: 2, ready: {http: /, timeout: %s}"
    apply(fleet, on_socket(port, "v1", more % "60s"))
    old, sick = pids(fleet)["web-2"], fleet.flag("sick.web-1")
    sick.touch()
    broken = fleets.request(fleet, on_socket(port, "v2", more % "1s"))
    for _ in range(2):
        assert "stopped web-1" in fleet.refusal("apply", **broken).message
        assert pids(fleet) == {"web-2": old}
    assert "stopped web-1" in fleet.refusal("restart", names=["web"]).message
    assert (pids(fleet), ask(port)[0]) == ({"web-2": old}, "web-2")

    sick.unlink()
    apply(fleet, on_socket(port, "v2", more % "60s"))
    fleet.call("stop", names=["web-1"])
    assert apply(fleet, on_socket(port, "v2", more % "60s"))["web-1"] == "unchanged"


def test_a_replica_is_not_ended_because_another_takes_the_connections(fleet, port):
    liveness = ", liveness: {http: /, every: 100ms, timeout: 2s, failures: 1}"
    agents = (
        f"web: {{command: '{PYTHON} web.py $COTAL_NAME', sockets: '127.0.0.1:{port}', replicas: 2"
    )
    apply(fleet, agents + ", ready: {http: /}" + liveness + "}")
    fleet.flag("asleep.web-1").touch()
    until(lambda: "only other replicas" in fleet.agent("web-1").get("note", ""))
    agent = fleet.agent("web-1")
    assert (agent.get("ready"), agent["restarts"]) == (True, 0)


def test_replicas_of_another_account_are_told_apart_with_the_rights_of_a_container(site, port):
    if os.geteuid() != 0:
        pytest.skip("this needs a second account")
    site.start(command=[tools.tool("setpriv"), "--bounding-set=-sys_ptrace", *site.manager_command])
    serve = "open S, q(<&=3); %s push @clients, $c while undef $c, accept $c, S"
    agents = (
        f"web: {{command: [{tools.tool('perl')}, -e, '{serve}'], cwd: /, replicas: 2, "
        f"sockets: '127.0.0.1:{port}', %s}}"
    )
    apply(site, agents % ("", f"user: nobody, ready: {{tcp: {port}, timeout: 10s}}"))
    changes_its_ids = agents % ("$> = 65534;", f"ready: {{tcp: {port}, timeout: 1h}}")
    site.send("apply", **fleets.request(site, changes_its_ids))
    until(lambda: "CAP_SYS_PTRACE" in site.agent("web-1").get("note", ""))


def test_many_interim_responses_do_not_stall_the_keeper(fleet, port):
    with socket.create_server(("127.0.0.1", port)) as server:
        server.settimeout(60)
        fleet.spawn("a", ready={"http": f"http://127.0.0.1:{port}/"})
        with server.accept()[0] as probe:
            probe.recv(4096)
            probe.sendall(b"HTTP/1.1 102 Processing\r\n\r\n" * 40)
        until(lambda: "not HTTP" in fleet.agent("a").get("note", ""))


def test_each_replica_has_its_own_port_and_is_probed_there(fleet, port):
    line = f"echo $COTAL_REPLICA $PORT; {PYTHON} web.py v1"
    probes = "ready: {http: 'http://localhost:${PORT}/up'}, "
    probes += "liveness: {http: /up, every: 100ms, failures: 2}"
    agents = f"web: {{command: '{line}', port: {port}, replicas: 2, {probes}}}"
    apply(fleet, agents)
    fleet.call("scale", name="web", replicas=3)
    for number in (1, 2, 3):
        assert ask(port + number - 1)[0] == f"web-{number}"
        assert fleet.output(f"web-{number}") == f"{number} {port + number - 1}\n"

    fleet.flag("sick.web-2").touch()
    until(lambda: "got HTTP status 503" in fleet.agent("web-2").get("note", ""))
    ended = until(lambda: fleet.agent("web-2").get("lastExit"))
    assert (ended["cause"], "503" in ended["detail"]) == ("liveness", True)
    assert [fleet.agent(name)["restarts"] for name in ("web-1", "web-3")] == [0, 0]


def test_another_account_gets_its_sockets_and_can_open_its_own_streams(fleet, port):
    if os.geteuid() != 0:
        pytest.skip("this needs a second account")
    line = "readlink /proc/$$/fd/3 | cut -d: -f1 > /dev/stdout; echo $LOGNAME > /dev/stderr"
    options = {"cwd": "/", "user": "nobody", "restart": "never", "inherited_path": os.defpath}
    fleet.spawn("a", ["sh", "-c", line], sockets=[f"127.0.0.1:{port}"], **options)
    assert until(lambda: fleet.agent("a").get("lastExit"))["code"] == 0
    assert fleet.output("a") == "socket\nnobody\n"


def test_a_directory_that_its_user_cannot_enter_refuses_the_apply(fleet):
    if os.geteuid() != 0:
        pytest.skip("this needs a second account")
    apply(fleet, "a: {command: [sleep, '3600']}")
    before = pids(fleet)
    fleet.flag("private").mkdir(mode=0o700)
    request = fleets.request(fleet, "a: {command: [sleep, '3600'], user: nobody, cwd: private}")
    assert "not permitted to enter" in fleet.refusal("apply", **request).message
    assert pids(fleet) == before


def test_a_client_of_the_first_release_can_inspect_an_agent_with_an_http_probe(fleet, release):
    fleet.spawn("a", port=1, ready={"http": "/"}, liveness={"http": "/"}, stop_scope="main")
    assert release.json(fleet, "inspect", "a")["state"] == "running"


@pytest.mark.slow
def test_a_socket_is_closed_when_its_agent_moves_to_another_host(sites, port):
    a, _ = hosts.fleet_of(sites, "a", "b")
    agents = f"web: {{{web('v1')}, on: %s, sockets: '127.0.0.1:%d'}}"
    apply(a, agents % ("b", port))
    apply(a, agents % ("a", port + 1))
    assert ask(port + 1)[2] == str(*a.agent_pids("web"))
    until(lambda: not is_open(port))
