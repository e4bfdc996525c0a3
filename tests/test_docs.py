"""The examples, and every Python block of the README and the manual, run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import IS_FULL

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def run(tmp_path):
    """The output of a program, which shares compiled code with the others and may not warn."""
    environment = os.environ | {"MPLBACKEND": "Agg"}

    def run(script):
        (tmp_path / "program.py").write_text(script)
        command = [
            sys.executable,
            "-W",
            "error::UserWarning",
            "-W",
            "error::RuntimeWarning",
            "program.py",
        ]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if blocks(page, "python")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs_and_prints_the_output_that_it_shows(page, run):
    printed = " ".join(run("\n".join(blocks(page, "python"))).split())
    for shown in blocks(page, "output"):
        assert " ".join(shown.split()) in printed


# These compile for long, and pages of the manual run the same features.
SLOW_EXAMPLES = () if IS_FULL else ("inside_jax", "simulation_study", "slugs", "trial_size")
EXAMPLES = [path for path in sorted(ROOT.glob("examples/*.py")) if path.stem not in SLOW_EXAMPLES]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_example_runs(example, run, tmp_path):
    assert run(example.read_text()) or list(tmp_path.glob("*.png"))
