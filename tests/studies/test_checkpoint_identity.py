"""A checkpoint resumes the same study and no other, whatever has changed around it."""

import errno
import fcntl
import json
import os
import runpy
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import jaxcount as jc
from jaxcount.runtime import compute_fingerprint

FIXTURES = Path(__file__).parent / "checkpoints"
WRITE = runpy.run_path(str(FIXTURES / "write.py"))
SCENARIO = jc.Scenario("y ~ 1", n=30, mean={"Intercept": 1.0}, family="poisson")
# The branch is first taken after the 8 replicates that every resumed study reruns.
RARE_BRANCH = """
import functools, types, numpy as np
{definition}
def analyse(batch):
    estimates = batch["y"].mean(axis=1)
    for index, number in enumerate(batch.numbers):
        if number == 40:
            {statement}
    return {{"y": {{"estimate": estimates}}}}
"""
#: A definition and a statement that uses it. One of them has the value that is edited.
EDITS = {
    "slice": ("", "estimates[index] = batch['y'][index][:{}].mean()"),
    "dict": ("settings = {{'k': {}}}", "estimates[index] = settings['k']"),
    "list": ("settings = [[{}]]", "estimates[index] = settings[0][0]"),
    "set": ("settings = {{{}}}", "estimates[index] = max(settings)"),
    "namespace": ("settings = types.SimpleNamespace(k={})", "estimates[index] = settings.k"),
    "class": ("class Settings: k = {}", "estimates[index] = Settings().k"),
    "property": ("class S: k = property(lambda _: {})", "estimates[index] = S().k"),
    "cached function": ("get = functools.cache(lambda: {})", "estimates[index] = get()"),
    "vectorized": ("get = np.vectorize(lambda x: {})", "estimates[index] = get(0)"),
    "object array": ("k = np.array([{}], object)", "estimates[index] = k[0]"),
    "module": ("m = types.ModuleType('m'); m.k = {}", "estimates[index] = getattr(m, 'k')"),
}


def load_function(source, name="analyse"):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace[name]


def run_rare_branch(directory, definition, statement, replicates=50):
    source = RARE_BRANCH.format(definition=definition, statement=statement)
    method = jc.Method.from_function(load_function(source), batched=True)
    return jc.study(SCENARIO, methods=method, replicates=replicates, seed=1, checkpoint=directory)


def edit_manifest(directory, edit):
    manifest = json.loads((directory / "manifest.json").read_text())
    edit(manifest)
    (directory / "manifest.json").write_text(json.dumps(manifest))


@pytest.fixture
def analysed(monkeypatch):
    """The numbers of the replicates that any method analyses."""
    numbers, analyse = [], jc.studies._attempt.Attempt.analyse

    def record(attempt, drawn):
        numbers.extend(drawn.numbers)
        return analyse(attempt, drawn)

    monkeypatch.setattr(jc.studies._attempt.Attempt, "analyse", record)
    return numbers


@pytest.mark.parametrize("kind", EDITS)
def test_edit_in_a_rare_branch_is_refused_and_unedited_code_resumes(tmp_path, analysed, kind):
    original, edited = ([text.format(value) for text in EDITS[kind]] for value in (29, 20))
    run_rare_branch(tmp_path, *original)
    with pytest.raises(ValueError, match="replicate 40 was"):
        run_rare_branch(tmp_path, *edited, replicates=60)
    analysed.clear()
    run_rare_branch(tmp_path, "# a comment\n" + original[0], original[1], replicates=60)
    assert sorted(analysed) == [*range(8), *range(50, 60)]


@pytest.mark.parametrize(
    "statement",
    [
        "import edited_settings; estimates[index] = edited_settings.k",
        "estimates[index] = float(read())",
    ],
)
def test_edit_to_a_lazily_read_file_is_refused(tmp_path, monkeypatch, statement):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    definition = "import pathlib; read = lambda: pathlib.Path('edited_settings.py').read_text()[4:]"
    (tmp_path / "edited_settings.py").write_text("k = 1")
    run_rare_branch(tmp_path / "study", definition, statement)
    (tmp_path / "edited_settings.py").write_text("k = 100")
    sys.modules.pop("edited_settings", None)
    with pytest.raises(ValueError, match="replicate 40 was 1 and is now 100"):
        run_rare_branch(tmp_path / "study", definition, statement)
    sys.modules.pop("edited_settings", None)


def test_fingerprint_is_the_same_in_every_process():
    script = """
import dataclasses, numpy as np, pandas as pd, jaxcount as jc
from scipy import stats
@dataclasses.dataclass
class Settings:
    labels: frozenset = frozenset("abcdef")
table, settings = pd.DataFrame({"g": list("aab"), "x": [1.0, 2, 3]}), Settings()
class Family(jc.families.Poisson):
    shift: float = 0.0
def analyse(data):
    import math
    is_known = data.g[0] in {"a", "b", "c"} | settings.labels
    return jc.fit("y ~ x", table, family=Family()), stats.norm.sf(np.random.default_rng(is_known))
print(jc.runtime.compute_fingerprint(analyse).digest)
"""
    digests = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}, text=True
        )
        for seed in "12"
    }
    assert len(digests) == 1 and digests != {"None\n"}


def test_built_in_families_are_not_user_code():
    assert not compute_fingerprint(jc.families.FAMILIES).has_user_code


def test_comment_in_a_statistic_resumes(tmp_path):
    def run_study(comment):
        path = tmp_path / "statistic.py"
        path.write_text(f"def maximum(y, distribution):\n    {comment}\n    return y.max()\n")
        statistic = runpy.run_path(str(path))["maximum"]
        method = jc.Method("y ~ 1", family="poisson", gof=statistic, draws=9)
        return jc.study(SCENARIO, methods=method, replicates=4, seed=1, checkpoint=tmp_path / "a")

    assert_frame_equal(run_study("").estimates(), run_study("# the largest count").estimates())


def test_version_2_without_user_code_is_not_rerun_in_full(tmp_path, analysed):
    def downgrade(manifest):
        manifest["version"], manifest["analyses"][0]["code"] = 2, "0123456789abcdef"
        del manifest["libraries"]

    jc.study(SCENARIO, replicates=50, seed=1, checkpoint=tmp_path)
    edit_manifest(tmp_path, downgrade)
    analysed.clear()
    jc.study(SCENARIO, replicates=52, seed=1, checkpoint=tmp_path)
    assert sorted(analysed) == [*range(8), 50, 51]


@pytest.mark.parametrize("version", ["version2", "version3"])
def test_stored_checkpoint_continues_like_a_fresh_run(tmp_path, version):
    directory = shutil.copytree(FIXTURES / version, tmp_path / "copy")
    with pytest.warns(jc.ConvergenceWarning):
        resumed, fresh = (WRITE["run"](path, WRITE["VERSION_2"], 9) for path in (directory, None))
    assert_frame_equal(resumed.estimates(), fresh.estimates(), rtol=1e-4)


@pytest.mark.parametrize("is_rare", [False, True])
def test_changed_numpy_stream_is_refused_with_the_versions(tmp_path, monkeypatch, is_rare):
    """A rare change is not in the pilot replicates, and so not in the scenario's key."""

    def generate(rng):
        is_affected = rng.random() < (0.004 if is_rare else 1)
        return {"y": rng.binomial(200, 0.4, 5) + is_affected * os.getpgid(0)}

    def run_study():
        method = jc.Method.from_function(lambda b: {"y": {"estimate": b["y"][:, 0]}}, batched=True)
        scenario = jc.Scenario.from_function(generate)
        return jc.study(scenario, methods=method, replicates=1000, seed=1, checkpoint=tmp_path)

    with monkeypatch.context() as patch:
        patch.setattr(np, "__version__", "2.4.0")
        patch.setattr(os, "getpgid", np.sign)
        run_study()
    with pytest.raises(
        ValueError, match=f"NumPy 2.4.0, and this process has NumPy {np.__version__}"
    ):
        run_study()


def test_rounding_error_in_an_estimate_does_not_change_the_draws():
    data = pd.DataFrame({"y": [1, 4, 2, 1, 4, 2], "x": [0, 0, 0, 1, 1, 1]})
    samples = []
    for error in (0, 1e-15, 1e-10):
        fit = jc.fit("y ~ x", data, family="poisson")
        fit._results.estimates.params[...] += error
        scenario = jc.Scenario.from_fit(fit, n=20)
        samples.append(pd.concat([s.sample(seed=1) for s in (scenario, scenario.replace(n=30))]))
    for sample in samples[1:]:
        assert_frame_equal(sample, samples[0])


def test_coefficient_within_rounding_error_of_zero_gives_the_draws_of_zero():
    one, other = (SCENARIO.replace(mean={"Intercept": value}) for value in (2.6e-15, 0))
    assert_frame_equal(one.sample(seed=1), other.sample(seed=1))


def test_scenario_from_a_fit_resumes_under_the_key_of_version_2(tmp_path):
    data = {"y": [1, 4, 2, 5, 9, 7], "x": [0, 0, 0, 1, 1, 1]}
    fit = jc.fit("y ~ x", data, family="poisson")
    # Version 2 keyed a scenario from a fit as it did any other.
    typed = jc.Scenario("y ~ x", mean=fit.params["mean"], covariates=data, family="poisson")
    options = {"seed": 1, "checkpoint": tmp_path}
    jc.study(typed, replicates=10, **options)
    resumed = jc.study(jc.Scenario.from_fit(fit), replicates=15, **options)
    assert_frame_equal(resumed.estimates(), jc.study(typed, replicates=15, seed=1).estimates())
    with pytest.raises(ValueError, match="holds a different study"):
        jc.study(jc.Scenario.from_fit(fit, mean={"x": 0.1}), replicates=15, **options)


def test_directory_with_only_a_file_managers_metadata_is_empty(tmp_path):
    (tmp_path / ".DS_Store").touch()
    jc.study(SCENARIO, replicates=3, seed=1, checkpoint=tmp_path)
    assert jc.Study.open(tmp_path).replicates == 3


def test_file_system_that_cannot_flush_a_directory_works(tmp_path, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    jc.study(SCENARIO, replicates=3, seed=1, checkpoint=tmp_path / "study")
    assert jc.Study.open(tmp_path / "study").replicates == 3


@pytest.mark.filterwarnings("ignore:.*flock")
def test_stale_lock_without_flock_is_named(tmp_path, monkeypatch):
    def flock(*args):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    (lock := tmp_path / "writer.lock").write_text("12345\nanother-node\n")
    with pytest.raises(ValueError, match=f"delete the lock file '{lock}'"):
        jc.study(SCENARIO, replicates=3, seed=1, checkpoint=tmp_path)
    lock.unlink()
    assert jc.study(SCENARIO, replicates=3, seed=1, checkpoint=tmp_path).replicates == 3
