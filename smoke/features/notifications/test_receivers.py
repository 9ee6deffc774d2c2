"""`cotal notify`, what a receiver gets, and who may see its URL."""

import base64
import json
import os
import pty
import subprocess

import psutil
import pytest

from smoke.rig import processes
from smoke.rig.processes import alive, until
from smoke.rig.site import BIN
from smoke.rig.webhook import SECRET, Asker, await_sent, receiver, status_of

HANGS = "sleep 3600 & echo $$ $! > pids.new; mv pids.new pids; wait"


def pids_of_command(site):
    until(site.flag("pids").exists)
    return [int(pid) for pid in site.flag("pids").read_text().split()]


def test_a_url_gets_each_question_since_it_was_added_and_nothing_else(fleet, hook):
    asker = Asker(fleet)
    asker.ask("before")
    until(lambda: fleet.agent("asker").get("activity"))
    url = f"\ufeffhttp://ada:p%40ss@{hook.address}/{SECRET}?a=b\r\n".encode()
    add = [BIN / "cotal", "notify", "add", "hook", "--url", "-"]
    subprocess.run(add, input=url, env=fleet.env, check=True)
    asker.report(state="working")
    asker.report(state="done")
    asker.ask("Run rm -r build?")

    notice = hook.await_detail("Run rm -r build?")
    host = fleet.home.identity().host
    assert hook.accepted() == [notice]
    request, question = hook.requests[0], fleet.agent("asker")["activity"]["id"]
    assert notice == {
        "id": request.headers["Cotal-Notice-Id"],
        "kind": "blocked",
        "at": fleet.history("asker")[-1]["at"],
        "agent": "asker",
        "host": host,
        "message": f'asker on {host} asks for permission: "Run rm -r build?". '
        f"Run `cotal answer asker allow --question {question}`, or `deny`.",
        "cause": "permission",
        "detail": "Run rm -r build?",
        "question": question,
    }
    assert request.path == f"/{SECRET}?a=b"
    assert request.headers["Authorization"] == f"Basic {base64.b64encode(b'ada:p@ss').decode()}"

    fleet.cotal("notify", "add", "other", "--command", "cat >> seen")
    fleet.cotal("notify", "rm", "hook")
    asker.ask("after")
    await_sent(fleet, 1, "other")
    assert len(hook.requests) == 1
    assert "no receiver is named hook" in fleet.cotal("notify", "rm", "hook", code=1).stderr


def test_a_command_gets_json_on_standard_input_and_is_in_no_command_line(fleet):
    command = f"cat >> seen; cat /proc/$$/cmdline > argv; env > env # {SECRET}"
    when = ["--when", "default", "--when", "turn-finished"]
    fleet.cotal("notify", "add", "hook", "--command", command, *when)
    asker = Asker(fleet)
    asker.ask("$(touch pwned)")
    await_sent(fleet, 1)
    asker.report(state="working")
    asker.report(state="done")
    await_sent(fleet, 2)
    seen = [json.loads(line) for line in fleet.flag("seen").read_text().splitlines()]
    assert [notice["kind"] for notice in seen] == ["blocked", "turn-finished"]
    assert seen[0]["detail"] == "$(touch pwned)" and not fleet.flag("pwned").exists()
    exposed = fleet.flag("argv").read_text() + fleet.flag("env").read_text()
    assert SECRET not in exposed and "pwned" not in exposed


def test_a_failing_receiver_shows_everywhere_and_its_secret_nowhere(hooked, hook):
    hook.answer = lambda body: 404
    hooked.cotal("notify", "add", "script", "--command", f"echo bad token {SECRET}; exit 3")
    Asker(hooked).ask("one")
    until(lambda: len(status_of(hooked)["failures"]) == 2)
    tests = [hooked.cotal("notify", "test", name, code=1).stderr for name in ("hook", "script")]
    assert "HTTP 404 Not Found: got /***" in tests[0] and "exit code 3: bad token ***" in tests[1]
    shown = [hooked.cotal(*words).stdout for words in (["status"], ["notify", "ls"])]
    assert all("HTTP 404 Not Found" in text and "exit code 3" in text for text in shown)
    documents = [hooked.call("status"), hooked.call("list-receivers"), hooked.history()]
    for text in (*tests, *shown, json.dumps(documents), hooked.log()):
        assert SECRET not in text and hook.address not in text

    hook.answer = lambda body: 200
    assert "HTTP 200 OK" in hooked.cotal("notify", "test", "hook").stdout
    hook.await_detail("one")
    assert sorted(notice["kind"] for notice in hook.accepted()) == ["blocked", "test"]
    hooked.cotal("notify", "rm", "script")
    until(lambda: status_of(hooked)["state"] == "idle")


def test_a_redirect_is_not_followed_and_a_new_url_gets_what_waited(hooked, hook, webhooks):
    elsewhere = webhooks()
    hook.answer, hook.headers = lambda body: 307, {"Location": elsewhere.url}
    Asker(hooked).ask("one")
    until(lambda: elsewhere.requests or "problem" in receiver(hooked))
    assert not elsewhere.requests
    assert "redirects are not followed" in receiver(hooked)["problem"]
    assert "--replace" in hooked.refusal("add-receiver", name="hook", url=elsewhere.url).remedy
    hooked.cotal("notify", "add", "hook", "--url", elsewhere.url, "--replace")
    elsewhere.await_detail("one")


@pytest.mark.slow_except(end="kill")
@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_a_hanging_command_delays_nothing_and_ends_with_the_manager(hooked, hook, end):
    hooked.cotal("notify", "add", "hangs", "--command", HANGS)
    asker = Asker(hooked)
    asker.ask("one")
    pids = pids_of_command(hooked)
    asker.ask("two")
    hook.await_detail("two")
    assert all(map(alive, pids))
    getattr(hooked.manager, end)()
    assert hooked.manager.wait(20) == (0 if end == "terminate" else -9)
    until(lambda: not any(map(alive, pids)), patience_s=10)


@pytest.mark.slow
def test_a_receiver_that_hangs_is_timed_out(hooked, hook):
    hook.answer = lambda body: None
    hooked.cotal("notify", "add", "hangs", "--command", HANGS)
    Asker(hooked).ask("one")
    pids = pids_of_command(hooked)
    until(lambda: receiver(hooked).get("problem") == "no answer in 10s")
    until(lambda: "did not finish in 30s" in receiver(hooked, "hangs").get("problem", ""), None, 60)
    until(lambda: not any(map(alive, pids)))


@pytest.mark.slow
def test_a_command_leaves_no_process_or_descriptor_behind(fleet):
    command = "head -c 10000000 /dev/zero; (sleep 0.2; touch late) & sleep 3600 >/dev/null 2>&1 &"
    fleet.cotal("notify", "add", "hook", "--command", command)
    manager = psutil.Process(fleet.manager.pid)
    fleet.call("test-receiver", name="hook")
    assert fleet.flag("late").exists()
    descriptors = manager.num_fds()
    for _ in range(5):
        fleet.call("test-receiver", name="hook")
    until(lambda: manager.num_fds() <= descriptors)

    def left():
        return [p for p in processes.descendants() if p.name() in ("sh", "sleep") and alive(p.pid)]

    until(lambda: not left())


@pytest.mark.slow
def test_a_url_that_is_typed_is_not_shown(fleet, hook):
    master, terminal = pty.openpty()
    add = [BIN / "cotal", "notify", "add", "hook", "--url", "-"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    adding = subprocess.Popen(add, env=fleet.env, start_new_session=True, **streams)
    shown = os.read(master, 4096)
    os.write(master, f"{hook.url}\r".encode())
    assert adding.wait(60) == 0
    shown += os.read(master, 4096)
    os.close(master), os.close(terminal)
    assert b"hook: added" in shown and SECRET.encode() not in shown
    fleet.cotal("notify", "test", "hook")


@pytest.mark.slow
def test_a_restored_backup_has_its_receivers(sites, hook):
    old, new = sites("old").start(), sites("new").start()
    old.call("add-receiver", name="hook", url=hook.url)
    new.call("restore", rows=old.call("backup")["rows"])
    until(lambda: "position" in new.rows().get("receiver.hook"))
    Asker(new).ask("one")
    hook.await_detail("one")


@pytest.mark.slow
def test_the_number_of_receivers_is_limited(fleet):
    for number in range(32):
        fleet.run(fleet.client.add_receiver(f"r{number}", command="true"))
    assert "limit is 32" in fleet.cotal("notify", "add", "more", "--command", "true", code=1).stderr
