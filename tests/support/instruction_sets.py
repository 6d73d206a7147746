"""Sessions that are held to one of this processor's instruction sets."""

import os
from functools import cache
from unittest import mock

import weebill
from weebill.backends.cpu.kernelgen.registry import KERNELS
from weebill.native import binding


def capped(isa):
    return mock.patch.dict(os.environ, WEEBILL_ISA=isa)


@cache
def host_isas():
    def is_present(isa):
        with capped(isa):
            return binding.instruction_set() == isa

    return list(filter(is_present, dict.fromkeys(["plain", *(kernel.isa for kernel in KERNELS)])))


def session_of(file, isa, threads):
    with capped(isa):
        return weebill.Session(weebill.Model(file), threads)
