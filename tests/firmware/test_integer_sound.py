"""The integer sound front end has its own arithmetic for the DSP instructions."""

import pytest
from support.all_cases import FAMILIES
from support.firmware import CLANG, GCC, check_together, emulated, make_case


@pytest.mark.parametrize(("target", "compiler"), [("cortex-m4", GCC), ("cortex-m55", CLANG), ("cortex-m0", GCC)])
def test_each_step_gives_its_meaning(target, compiler):
    families = {"integer_spectrum": [(16, 11), (512, 480)], "integer_features": [(6, 41)]}
    cases = [make_case(name, FAMILIES[name][0], *sizes) for name, variants in families.items() for sizes in variants]
    check_together(cases, emulated(compiler), target=target)
