"""Run every calibration with its defaults. Each module also runs alone, with options."""

from . import coverage, gof, joint, size

for module in (size, coverage, gof, joint):
    module.main([])
