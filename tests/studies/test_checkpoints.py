"""Checkpoints: resuming, extending, refusing, and reading the format."""

import errno
import json
import os
import runpy
import shutil
import signal
import stat
import subprocess
import sys
from itertools import count
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import jaxcount as jc
from jaxcount.studies import _chunks, _run

FIXTURES = Path(__file__).parent / "checkpoints"
WRITE = runpy.run_path(str(FIXTURES / "write.py"))
METHODS = {
    "poisson": jc.Method("y ~ x", family="poisson"),
    "quasi": jc.Method("y ~ x", family="quasipoisson"),
}


def scenario(n, slope=0.5, spread=1.0):
    def covariates(rng, size):
        return {"x": rng.normal(scale=spread, size=size)}

    mean = {"Intercept": 1, "x": slope}
    return jc.Scenario("y ~ x", n=n, family="poisson", mean=mean, covariates=covariates)


def run(folder, scenario=scenario, **changes):
    options = {"grid": {"n": [20, 30]}, "methods": METHODS, "replicates": 6, "seed": 1}
    return jc.study(scenario, checkpoint=folder, **options | changes)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def assert_same(result, expected):
    assert_frame_equal(result.estimates(), expected.estimates(), check_exact=True)
    assert_frame_equal(result.performance(), expected.performance(), check_exact=True)


def cut_short(at_write, stop):
    """An `os.fsync` that calls `stop` when this file is half written."""
    writes = count()

    def fsync(descriptor):
        if stat.S_ISREG(os.fstat(descriptor).st_mode) and next(writes) == at_write:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            stop()

    return fsync


@pytest.fixture(autouse=True)
def fitted(monkeypatch):
    """Small chunks, and the number of replicates in each that is analysed or rechecked."""
    sizes, analyse = [], jc.Method._analyse

    def counted(self, batch, *args):
        sizes.append(len(batch.numbers))
        return analyse(self, batch, *args)

    monkeypatch.setattr(_run, "_choose_chunk_size", lambda *_: 3)
    monkeypatch.setattr(jc.Method, "_analyse", counted)
    return sizes


def test_a_finished_study_opens_and_repeats_with_only_a_recheck(tmp_path, fitted):
    first = run(tmp_path / "new" / "folder", seed=None)
    fitted.clear()
    assert_same(run(tmp_path / "new" / "folder", seed=None), first)
    opened = jc.Study.open(tmp_path / "new" / "folder")
    assert_same(opened, first)
    assert fitted == [3] * 4
    with pytest.raises(ValueError, match=f"seed={first.seed}, replicate=2"):
        opened.sample(2, n=20)


@pytest.mark.parametrize("at_write", range(9))
def test_a_full_disk_at_any_write_loses_only_what_was_not_saved(tmp_path, monkeypatch, at_write):
    def fail():
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="same call resumes"):
        patch.setattr(os, "fsync", cut_short(at_write, fail))
        run(tmp_path)
    saved = {path: item for path, item in contents(tmp_path).items() if path.suffix != ".json"}
    assert len(saved) == max(at_write - 1, 0)
    assert_same(run(tmp_path), run(None))
    assert saved.items() <= contents(tmp_path).items()


@pytest.mark.parametrize("at_write", [0, 4])
def test_a_killed_study_resumes(tmp_path, at_write):
    killed = subprocess.run([sys.executable, __file__, tmp_path, str(at_write)], check=False)
    assert killed.returncode == -signal.SIGKILL and list(tmp_path.rglob("*.partial"))
    assert_same(run(tmp_path), run(None))
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data.replace(b"<f8", b">f8")])
def test_a_damaged_chunk_is_reported_and_run_again(tmp_path, fitted, damage):
    full_result = run(tmp_path)
    chunk = next(tmp_path.rglob("*3.npz"))
    chunk.write_bytes(damage(chunk.read_bytes()))
    with pytest.raises(ValueError, match="21 of its 24 fits"):
        jc.Study.open(tmp_path)
    assert set(jc.Study.open(tmp_path, partial=True).performance().replicates) == {3, 6}
    fitted.clear()
    assert_same(run(tmp_path), full_result)
    assert fitted == [3] * (4 + 1)


def test_an_extended_study_runs_only_what_is_new(tmp_path, fitted):
    run(tmp_path, grid={"n": [30]}, methods={"quasi": METHODS["quasi"]}, replicates=4)
    fitted.clear()
    extended = run(tmp_path)
    assert sum(fitted) == 3 + 24 - 4
    assert_frame_equal(extended.estimates(), run(None).estimates())
    assert_same(jc.Study.open(tmp_path), extended)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 2}, "its seed is 1"),
        ({"replicates": 5}, "6 replicates"),
        ({"grid": {"n": [20]}}, "at {'n': 30}, which this one lacks"),
        ({"methods": METHODS | {"quasi": jc.Method("y ~ x")}}, "'quasi' has other options"),
        ({"scenario": lambda n: scenario(n, slope=0.51)}, "another model"),
        ({"scenario": lambda n: scenario(n, spread=1.01)}, "other covariates"),
    ],
)
def test_a_different_study_is_refused_and_left_untouched(tmp_path, changes, message):
    run(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=f"holds a different study: .*{message}"):
        run(tmp_path, **changes)
    assert contents(tmp_path) == before


def test_a_different_table_of_covariates_is_refused(tmp_path):
    def fixed(x):
        return jc.Scenario("y ~ 1", mean={"Intercept": 2}, alpha=0, covariates={"x": x})

    run(tmp_path, fixed(np.arange(20)), grid=None)
    with pytest.raises(ValueError, match="other covariates"):
        run(tmp_path, fixed(np.arange(20)[::-1]), grid=None)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("notes.txt", "mine", "neither an empty directory nor a study"),
        ("manifest.json", "[1]", "neither an empty directory nor a study"),
        ("manifest.json", '{"format": "jaxcount-study", "version": 4}', "version 4, and this"),
    ],
)
def test_a_foreign_folder_is_refused_and_left_untouched(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    before = contents(tmp_path)
    for attempt in (run, jc.Study.open):
        with pytest.raises(ValueError, match=message):
            attempt(tmp_path)
    with pytest.raises(ValueError, match="neither an empty directory"):
        run(tmp_path / name)
    assert contents(tmp_path) == before


def test_a_missing_study_is_not_found(tmp_path):
    with pytest.raises(FileNotFoundError, match="no study"):
        jc.Study.open(tmp_path / "absent")


def test_a_method_that_never_ran_can_be_put_right(tmp_path):
    with pytest.raises(ValueError, match="nested"):
        run(tmp_path, methods=METHODS | {"quasi": jc.Method("y ~ 1", null=jc.Method("y ~ 0 + x"))})
    assert_same(run(tmp_path), run(None))


def assert_refused(folder, attempt, message):
    before = contents(folder)
    with pytest.raises(ValueError, match=f"holds a different study: .*{message}"):
        attempt()
    assert contents(folder) == before


def test_closures_of_one_function_keep_their_own_results(tmp_path):
    def method(power):
        def statistic(y, distribution):
            return (y**power).mean()

        return jc.Method("y ~ x", family="poisson", gof=statistic, draws=9)

    options = {"methods": {"one": method(1), "two": method(2)}, "grid": {"n": [20]}}
    first = run(tmp_path, **options)
    assert_same(run(tmp_path, **options), first)
    actual = jc.Study.open(tmp_path).estimates().query("part == 'test' and replicate == 0")
    y = first.sample(0).y
    assert actual.statistic.tolist() == pytest.approx([y.mean(), (y**2).mean()])
    options["methods"]["two"] = method(3)
    assert_refused(tmp_path, lambda: run(tmp_path, **options), "'two'.* statistic of 'gof'")


def test_an_edit_to_a_rare_branch_is_refused_and_one_that_changes_nothing_is_not(tmp_path):
    def attempt(outlier, rate=0.004):
        def covariates(rng, size):
            x = rng.normal(size=size)
            x[0] = outlier if rng.random() < rate else x[0]
            return {"x": x}

        mean = {"Intercept": 1, "x": 0.5}
        rare = jc.Scenario("y ~ x", n=20, family="poisson", mean=mean, covariates=covariates)
        method = jc.Method.from_function(lambda b: {"x": {"estimate": b["x"][:, 0]}}, batched=True)
        return run(tmp_path, rare, grid=None, methods=method, replicates=300)

    first = attempt(4.0)
    number = first.estimates().query("estimate == 4").replicate.min()
    assert number > 8
    assert_refused(tmp_path, lambda: attempt(5.0), f"replicate {number} was 4 and is now 5")
    assert_same(attempt(4.0, rate=0.004 + 1e-12), first)


def test_an_edited_family_is_refused(tmp_path):
    def methods(shift):
        class Mine(jc.families.CountFamily):
            parts = ("mean",)
            variance_formula = "mu + mu^2"

            def log_prob(self, y, row):
                return y * row.log_mu - (y + shift) * jnp.log1p(row.mu)

        return jc.Method("y ~ x", family=Mine())

    run(tmp_path, methods=methods(1))
    assert_refused(tmp_path, lambda: run(tmp_path, methods=methods(2)), "estimate of 'Intercept'")


def test_a_second_writer_is_refused_but_a_reader_is_not(tmp_path):
    def intrude(data):
        with pytest.raises(ValueError, match="Another call is writing"):
            run(tmp_path, seed=2)
        with pytest.raises(ValueError, match="of its 1 fits"):
            jc.Study.open(tmp_path)
        return {"y": {"estimate": data.y.mean()}}

    options = {"methods": jc.Method.from_function(intrude), "grid": {"n": [20]}, "replicates": 1}
    assert_same(run(tmp_path, **options), jc.Study.open(tmp_path))


def test_each_new_name_is_flushed_with_its_folder(tmp_path, monkeypatch):
    flushed = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.append(os.fstat(descriptor).st_ino))
    run(tmp_path / "study")
    for path in [tmp_path / "study", *(tmp_path / "study").rglob("*")]:
        assert path.parent.stat().st_ino in flushed


@pytest.mark.parametrize("version", ["version1", "version2", "version3"])
def test_no_flipped_bit_goes_unnoticed(version):
    analysis = jc.Study.open(FIXTURES / version)._analyses[0]
    content = (FIXTURES / version / analysis.folder / "000000000.npz").read_bytes()
    intact = _chunks.pack(_chunks.unpack(content, 0, analysis))
    listing = content.index(b"PK\1\2")  # only this part has no checksum
    for bit in [*range(0, 8 * listing, 7), *range(8 * listing, 8 * len(content))]:
        damaged = (int.from_bytes(content, "little") ^ 1 << bit).to_bytes(len(content), "little")
        actual = _chunks.unpack(damaged, 0, analysis)
        assert actual is None or _chunks.pack(actual) == intact


@pytest.mark.parametrize("version", ["version1", "version2", "version3"])
def test_each_version_opens_whole(version):
    result = jc.Study.open(FIXTURES / version)
    estimates = result.estimates().astype({"status": str})
    assert_frame_equal(estimates, pd.read_csv(FIXTURES / f"{version}.csv"), check_dtype=False)
    truth = result.performance().query("part == 'dispersion'").truth
    assert truth.tolist() == [-np.inf, np.log(0.5)]


def test_version_2_keeps_errors():
    assert jc.Study.open(FIXTURES / "version2").errors().error.unique().tolist() == [
        "ValueError: The first count is odd."
    ]


def test_version_1_continues_with_the_same_meaning(tmp_path):
    directory = shutil.copytree(FIXTURES / "version1", tmp_path / "copy")
    old = {path: item for path, item in contents(directory).items() if path.suffix == ".npz"}
    extended = WRITE["run"](directory, WRITE["VERSION_1"], 9)
    assert old.items() <= contents(directory).items()
    assert_same(jc.Study.open(directory), extended)
    afresh = WRITE["run"](None, WRITE["VERSION_1"], 9)
    assert_frame_equal(extended.estimates(), afresh.estimates(), rtol=1e-4)


def test_version_1_is_refused_with_the_upgrade_step_if_tests_are_now_corrected(tmp_path):
    directory = shutil.copytree(FIXTURES / "version1", tmp_path / "copy")
    methods = WRITE["VERSION_1"] | {"nb": jc.Method("y ~ arm", null=jc.Method("y ~ 1"))}
    assert_refused(directory, lambda: WRITE["run"](directory, methods, 9), "small_sample=False")


@pytest.mark.parametrize(("array", "factor"), [("se", 0.99), ("p_value", 0.9), ("df", 2)])
def test_version_1_is_refused_if_its_numbers_now_mean_something_else(tmp_path, array, factor):
    directory = shutil.copytree(FIXTURES / "version1", tmp_path / "copy")
    for path in directory.glob("*/*.npz"):
        with np.load(path) as chunk:
            np.savez(path, **{n: a * factor if n == array else a for n, a in dict(chunk).items()})
    assert_refused(
        directory, lambda: WRITE["run"](directory, WRITE["VERSION_1"], 9), f"the {array} of"
    )


def test_version_3_is_written_alike(tmp_path):
    def layout(directory):
        arrays = {}
        for path in directory.glob("*/000000000.npz"):
            with np.load(path, allow_pickle=False) as chunk:
                numbers = {n: a for n, a in chunk.items() if n != "contents"}
                arrays[path.parent.name] = {n: (a.dtype, a.shape[1:]) for n, a in numbers.items()}
        manifest = json.loads((directory / "manifest.json").read_text())
        manifest["libraries"] = list(manifest["libraries"])
        return [item | {"code": None} for item in manifest.pop("analyses")], manifest, arrays

    with pytest.warns(jc.ConvergenceWarning):
        WRITE["run"](tmp_path, WRITE["VERSION_2"], 6)
    assert layout(tmp_path) == layout(FIXTURES / "version3")


if __name__ == "__main__":  # the study that is killed
    os.fsync = cut_short(int(sys.argv[2]), lambda: signal.raise_signal(signal.SIGKILL))
    _run._choose_chunk_size = lambda *_: 3
    run(sys.argv[1])
