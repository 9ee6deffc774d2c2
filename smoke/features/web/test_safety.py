"""Whom the console serves, and what it lets them do."""

import socket
import ssl
import subprocess

import httpx2
import pytest
from playwright.sync_api import expect

from cotal_cli.commands.web import actions
from smoke.features.web.helpers import act, overflow, post, sees, write_to_operator
from smoke.rig.console import Console
from smoke.rig.processes import until
from smoke.rig.repos import GIT, Repo
from smoke.rig.tools import tool
from smoke.rig.webhook import Asker

PAGES = ["/", "/fleet", "/agents/secret", "/work", "/hosts", "/lanes/secret", "/tasks/secret"]
PARTS = ["notices", "count", "needs", "fleet", "agent", "scrollback", "past"]
PARTS += ["work", "task", "lane", "hosts"]

MARKUP = "\"'></pre></textarea><img src=x id=injected><script>alert(1)</script>{{ 6 * 7 }}"


def stranger(console, **options):
    return httpx2.Client(base_url=console.origin, trust_env=False, **options)


def test_a_stranger_is_served_nothing_about_the_fleet(fleet, console):
    agent = fleet.spawn("secret")
    parts = [f"/parts/{part}?name=secret" for part in PARTS]
    own = console.log_in()
    until(lambda: "secret" in own.get("/parts/fleet").text)
    only_key = stranger(console, headers=own.headers)
    only_cookie = stranger(console, cookies=own.cookies, headers={"Origin": console.origin})
    nothing = stranger(console, headers={"Origin": console.origin})
    for client, paths in (
        (nothing, PAGES + parts),
        (only_key, PAGES + parts),
        (only_cookie, parts),
    ):
        assert {path: client.get(path).status_code for path in paths} == dict.fromkeys(paths, 401)
        stop = post(client, "stop", name="secret", lifecycle=agent["lifecycleUid"])
        assert stop.status_code == 401
    # Any server on this host is sent the cookie, so a page that it opens has nothing of the fleet.
    assert "secret" not in only_cookie.get("/fleet").text
    for guess in ("", "x" * 48, "é", own.headers["Cotal-Key"], *own.cookies.values()):
        refused = nothing.get("/", params={"token": guess})
        assert (refused.status_code, refused.cookies) == (401, {})
    assert fleet.agent("secret")["pid"] == agent["pid"]


def test_another_site_and_another_name_are_refused_even_with_the_login(fleet, console):
    agent, own = fleet.spawn("a"), console.log_in()
    stop = {"once": "1", "name": "a", "lifecycle": agent["lifecycleUid"]}
    others = ("null", "http://evil.example", "http://127.0.0.1:1", f"{console.origin}.example")
    for origin in others:
        assert own.get("/parts/fleet", headers={"Origin": origin}).status_code == 403
        assert own.post("/actions/stop", json=stop, headers={"Origin": origin}).status_code == 403
    for name in ("evil.example", "127.0.0.1.evil.example", "localhost@evil.example"):
        rebound = {"Host": f"{name}:{console.port}", "Origin": f"http://{name}:{console.port}"}
        assert own.get("/parts/fleet", headers=rebound).status_code == 403
        assert own.get(console.url, headers=rebound).status_code == 403
    del own.headers["Origin"]
    assert own.post("/actions/stop", json=stop).status_code == 403
    assert fleet.agent("a")["pid"] == agent["pid"]
    assert own.get("/parts/fleet", headers={"Host": "localhost:9"}).status_code == 200  # A tunnel.

    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    upgrade |= {"Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==", "Origin": "http://evil.example"}
    assert own.get("/parts/fleet", headers=upgrade).status_code == 403
    assert own.get("/parts/fleet", headers=upgrade | {"Origin": console.origin}).status_code != 101


def test_a_login_leads_to_no_other_site_and_every_answer_has_the_policy(console):
    login = stranger(console).get(console.at("//evil.example"))
    assert login.headers["location"].startswith("/evil.example#")
    for reply in (login, stranger(console).get("/"), console.log_in().get("/parts/needs")):
        policy = reply.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy and "*" not in policy
        assert reply.headers["cache-control"] == "no-store"


def test_the_token_becomes_a_cookie_and_leaves_the_address_bar(fleet, console, browser):
    fleet.spawn("secret")
    page = browser.open(console.at("/agents/secret"))
    sees(page, "running")
    assert page.url == f"{console.origin}/agents/secret"
    (cookie,) = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
    assert console.token not in cookie["value"] + page.evaluate("JSON.stringify(localStorage)")

    # A link from another site works, and one with a made-up key logs nobody out.
    page.goto(f"{console.origin}/fleet#key=0bad")
    expect(page.get_by_role("alert")).to_contain_text("not logged in")
    page.goto(f"data:text/html,<a href={console.origin}/fleet>a notice</a>")
    page.get_by_role("link").click()
    sees(page, "secret")

    unknown = browser.open(f"{console.origin}/fleet")
    sees(unknown, "You are not logged in")
    assert "secret" not in unknown.content()


def read_only(fleet):
    fleet.cotal("creds", "issue", "viewer", "--role", "read-only", "--out", "viewer.creds")
    return Console(fleet, "--creds", "viewer.creds")


def test_a_read_only_credential_is_shown_no_action_and_is_refused_each(fleet):
    Asker(fleet, "a").ask("May I?")
    write_to_operator(fleet, "writer", "Hello")
    before, console = fleet.agent("a"), read_only(fleet)
    own = console.log_in()
    shown = "".join(own.get(f"/parts/{part}?name=a").text for part in PARTS)
    assert "May I?" in shown and "Hello" in shown
    assert [tag for tag in ("<button", "<form", "data-typing") if tag in shown] == []
    for action in actions.BY_NAME:
        refusal = act(own, action, name="a", lifecycle=before["lifecycleUid"], text="x")
        assert refusal == (403, "This console's credential is read-only.")
    assert fleet.agent("a")["pid"] == before["pid"]

    fleet.cotal("creds", "revoke", "viewer")
    until(lambda: "refuses it" in own.get("/parts/fleet").text)
    until(
        lambda: all("refuses it" in own.get(f"/parts/{p}?name=a").text for p in ("needs", "agent"))
    )
    console.stop()


@pytest.mark.slow_except(size="phone")
def test_what_agents_write_stays_text_and_fits_the_window(fleet, console, browser, size):
    text = MARKUP + "w" * 100
    say = ["sh", "-c", 'printf "\\033[31m%s\\033[m\\n" "$0"; exec sleep 3600', text]
    fleet.spawn("piped", say)
    fleet.spawn("drawn", say, tty=True, blocked_when=["img"])
    fleet.call("hold", name="piped", reason=text)
    Asker(fleet).ask(f"{text}\u202e")
    write_to_operator(fleet, "writer", text)
    task = fleet.call("add-task", title=text, brief=text)["id"]
    fleet.call("run", launch=fleet.launch(say, restart="never"))
    (fleet.folder / "text").write_text(text)
    add = f"cp {fleet.folder}/text '<img id=injected>'; git add -A; {GIT} commit -qm x"
    Repo(fleet, "<img id=injected>").work("lane", add, f": <<'END'\n{text}\nEND")

    page = browser.open(console.url, size)
    page.on("dialog", lambda dialog: browser.faults.append("a script ran"))
    sees(page, f"{text}\\u202e")
    paths = ["/", "/fleet", "/work", f"/tasks/{task}", "/lanes/lane", "/agents/drawn?scrollback"]
    for path in paths + [f"/agents/{name}" for name in ("piped", "drawn", "asker")]:
        page.goto(console.origin + path)
        sees(page, MARKUP)
        expect(page.get_by_text("Loading…")).to_have_count(0)
        assert (path, page.locator("#injected, img").count(), overflow(page)) == (path, 0, 0)
    page.goto(f"{console.origin}/agents/%3Cimg%20id=injected%3E?find=%22%3E%3Cimg%3E")
    sees(page, "<img id=injected>")
    page.goto(f"{console.origin}/fleet?find=%22%3E%3Cimg%3E")
    expect(page.get_by_label("Filter")).to_have_value('"><img>')


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        ("--listen 0.0.0.0 --url https://fleet.example", "anyone on the network"),
        ("--listen 0.0.0.0", "beyond loopback"),
        ("--url http://fleet.example", "is not HTTPS"),
        ("--listen 0.0.0.0 --behind-proxy", "give that address with --url"),
        ("--listen 127.0.0.1:80", "not an IP address"),
        ("--url https://fleet.example/?token=hush", "no path and no token"),
        ("--port 70000", "between 0 and 65535"),
        ("--tls-key short", "it needs --tls-cert"),
        ("--tls-cert short", "both in PEM"),
        ("--token-file short", "one word of 32 to 256"),
        ("--token-file open", "chmod 600"),
    ],
)
def test_an_unsafe_or_mistaken_start_is_refused(site, flags, why):
    if "--token-file" in flags:
        site.start()
    (site.folder / "short").write_text("password\n")
    (site.folder / "open").write_text("x" * 40)
    (site.folder / "open").chmod(0o644)
    refusal = site.cotal("web", "--port", "0", *flags.split(), code=2).stderr
    assert why in refusal and "hush" not in refusal


def test_a_port_that_is_taken_is_named(fleet):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"port {port} of 127.0.0.1" in fleet.cotal("web", "--port", port, code=1).stderr


def test_with_a_certificate_it_serves_https_and_a_secure_cookie(fleet):
    request = "req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=x"
    argv = [tool("openssl"), *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(argv, cwd=fleet.folder, check=True, capture_output=True)
    console = Console(fleet, "--tls-cert", "cert", "--tls-key", "key")
    own = console.log_in(verify=ssl.create_default_context(cafile=fleet.folder / "cert"))
    assert console.origin.startswith("https://")
    assert "; Secure" in own.get(console.url).headers["set-cookie"]
    assert act(own, "add-task", text="over TLS")[0] == 200
    own.close()
    console.stop()


def test_a_service_keeps_its_token_out_of_its_log(fleet):
    flags = ("--port", "0", "--token-file", "token", "--url", "https://Fleet.example:443/")
    serving = fleet.popen("web", *flags, stdout=subprocess.PIPE)
    assert serving.stdout.readline().startswith("https://fleet.example/?token=TOKEN, with")
    assert (fleet.folder / "token").stat().st_mode & 0o777 == 0o600


def test_bad_requests_get_a_reason(console):
    own = console.log_in()
    assert post(own, "add-task", text="x" * 600_000).status_code == 413
    assert act(own, "no-such-thing")[0] == 404
    assert own.post("/actions/stop", content=b"[" * 100_000).status_code == 400
    assert act(own, "add-task", text=" ") == (400, "the title is empty; correct it and try again")
    assert act(own, "stop", name="Not a name")[0] == 400
