"""Each mutant must still apply to the code. Only `make mutants` runs the mutants' checks."""

import pytest

from smoke.mutants.catalogue import MUTANTS
from smoke.mutants.mutant import ROOT


@pytest.mark.parametrize("mutant", MUTANTS, ids=lambda mutant: mutant.name)
def test_a_mutant_applies_in_exactly_one_place_and_names_a_check(mutant):
    source = (ROOT / mutant.file).read_text()
    assert source.count(mutant.old) == 1
    if mutant.file.endswith(".py"):
        compile(source.replace(mutant.old, mutant.new), mutant.file, "exec")
    file, _, test = mutant.check.partition("::")
    assert f"def {test.partition('[')[0]}(" in (ROOT / file).read_text()
