"""A fleet on somebody else's deployment."""

import subprocess

import pytest

from cotal.creds import Creds
from smoke.rig import hosts
from smoke.rig.deployment import FIT, deployment
from smoke.rig.processes import until


def refusal(site, argv):
    done = subprocess.run(argv, cwd=site.folder, capture_output=True, text=True)
    assert done.returncode == 1 and not site.flag("a.join").exists(), done.stderr
    return done.stderr


def accounts(site):
    return sorted(site.folder.glob("accounts/*"))


@pytest.mark.parametrize("strict", [False, True], ids=["lenient", "strict"])
def test_a_fleet_runs_on_an_existing_deployment_given_its_signing_keys(sites, strict):
    a = sites("a")
    subprocess.run(deployment(a, strict=strict), cwd=a.folder, check=True)
    b = hosts.invite(a.start("--join", "a.join"), sites("b"))
    b.start("--credential-ttl", "4s")
    creds = a.creds(a.spawn("x", on="a"))
    assert a.accepts(creds) and a.pid("broker") is None
    b.call("stop", names=["x"])
    assert not a.accepts(creds)

    # That push has replaced the account's JWT, which must still name the key that signs users.
    first = b.creds(renewed := a.spawn("y", on="b"))
    until(lambda: b.creds(renewed) != first and a.accepts(b.creds(renewed)))
    operator = a.call("issue-creds", name="ada", role="read-only")["text"]
    assert a.accepts(operator)
    a.call("revoke-creds", name="ada")
    assert not a.accepts(operator) and a.accepts(a.home.operator_creds.read_text())
    stated = Creds.parse(creds).claims()
    assert (stated["nats"].get("issuer_account", stated["iss"]) != stated["iss"]) == strict


@pytest.mark.slow
def test_the_last_release_can_join_unless_the_deployment_is_strict(sites, release):
    a = sites("a")
    subprocess.run(deployment(a), cwd=a.folder, check=True)
    b = hosts.invite_with_keys(a.start("--join", "a.join"), sites("b")).start(
        command=release.manager
    )
    kept = a.creds(a.spawn("kept", on="a"))
    a.spawn("x", on="b")
    b.call("stop", names=["x"])
    assert a.accepts(kept)


@pytest.mark.parametrize("key", ["operator", "system"])
def test_an_identity_key_is_refused_where_only_signing_keys_count(site, key):
    argv = deployment(site, strict=True)
    before = until(lambda: accounts(site))
    argv[argv.index(f"{key}.nk")] = f"{key}-identity.nk"
    said = refusal(site, argv)
    assert f"--{key}-key" in said and "strict_signing_key_usage" in said
    assert accounts(site) == before


@pytest.mark.parametrize(
    ("configuration", "reason"),
    [
        ("jetstream { store_dir: js }", "not in operator (JWT) mode"),
        ("TRUST", "no JetStream"),
    ],
)
def test_a_broker_that_cannot_keep_the_promises_is_refused(site, configuration, reason):
    argv = deployment(site, configuration)
    assert reason in refusal(site, argv)
    assert reason in site.cotal("up", "--broker-url", argv[4], code=1).stderr


def test_a_control_line_shorter_than_the_default_is_refused(site):
    assert "max_control_line" in refusal(site, deployment(site, f"{FIT}\nmax_control_line: 2048"))
