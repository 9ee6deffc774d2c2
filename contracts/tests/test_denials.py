import pytest
from nats import errors

from cotal.denials import Denial, denial_in


@pytest.mark.parametrize(
    ("error", "denial"),
    [
        (errors.Error("nats: 'Authorization Violation'"), Denial.CREDENTIAL_REFUSED),
        (errors.Error("nats: 'User Authentication Revoked'"), Denial.CREDENTIAL_REFUSED),
        (errors.AuthorizationError(), Denial.CREDENTIAL_REFUSED),
        ("'user authentication revoked'", Denial.CREDENTIAL_REFUSED),
        ("'user authentication expired'", Denial.LOGIN_LAPSED),
        ("'account authentication expired'", Denial.LOGIN_LAPSED),
        ("'authentication timeout'", Denial.LOGIN_LAPSED),
        ("'permissions violation for publish to \"authorization violation\"'", Denial.SUBJECT),
        (errors.Error('nats: permissions violation for subscription to "a"'), Denial.SUBJECT),
        (OSError("certificate verify failed: certificate revoked"), None),
        (OSError("cannot connect to authorization.example"), None),
        (errors.Error("nats: 'Maximum Connections Exceeded'"), None),
    ],
)
def test_only_the_servers_own_words_make_a_denial(error, denial):
    assert denial_in(error) is denial
