import pytest

from cotal_manager.service.operator_endpoints import semantic


@pytest.mark.parametrize(
    ("version", "announced"),
    [("0.1.0", "0.1.0"), ("99.0", "99.0.0"), ("1.2rc1", "1.2.0"), ("0.2.3.dev1+abc", "0.2.3")],
)
def test_any_python_version_is_announced_as_three_numbers(version, announced):
    assert semantic(version) == announced
