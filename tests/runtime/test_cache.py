"""The caches of executables, on which no result may depend."""

import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcount as jc
from jaxcount.runtime import _disk_cache, _executables

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
Y = np.array([1.0, 4, 2, 0, 3, 8])
SLUGS = jc.datasets.slugs()


def fit_poisson():
    return jc.fit("y ~ 1", {"y": Y}, family="poisson")


def build_shifted_family(settings):
    """A Poisson whose mean is exp(settings["shift"]) times what its predictor says."""

    class Shifted(jc.families.CountFamily):
        parts = ("mean",)

        def log_prob(self, y, row):
            log_mu = row.log_mu + jnp.asarray(settings["shift"]).sum()
            return y * log_mu - jnp.exp(log_mu) - jc.families.log_factorial(y)

    return Shifted()


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXCOUNT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    compile_lowered, calls = _executables._compile, []
    monkeypatch.setattr(
        _executables, "_compile", lambda *args: calls.append(1) or compile_lowered(*args)
    )
    return calls


@pytest.fixture
def run_cold(monkeypatch, compilations):
    """Call a function with an empty memory cache. Return its result and its compilation count."""

    def run(function=lambda: fit_poisson().loglik):
        compilations.clear()
        monkeypatch.setattr(_executables, "_cache", _executables._MemoryCache())
        return function(), len(compilations)

    return run


def test_stored_executable_gives_the_same_bits(cache_directory, run_cold, monkeypatch):
    loglik, compilation_count = run_cold()
    assert compilation_count == 1
    assert run_cold() == (loglik, 0)
    monkeypatch.setenv("JAXCOUNT_CACHE_DIR", "")
    assert run_cold() == (loglik, 1)


@pytest.mark.parametrize("byte_count", [0, 20, 5000, -1])
def test_damaged_entry_is_compiled_again(cache_directory, run_cold, byte_count):
    loglik, _ = run_cold()
    [entry] = cache_directory.iterdir()
    entry.write_bytes(entry.read_bytes()[:byte_count] + b"?")
    assert run_cold() == (loglik, 1)
    assert run_cold() == (loglik, 0)


@posix_only
def test_entry_writable_by_others_is_not_read(cache_directory, run_cold):
    loglik, _ = run_cold()
    [entry] = cache_directory.iterdir()
    assert stat.S_IMODE(cache_directory.stat().st_mode) == 0o700
    for path, mode in ((cache_directory, 0o770), (cache_directory, 0o703), (entry, 0o666)):
        path.chmod(mode)
        assert run_cold() == (loglik, 1)
        cache_directory.chmod(0o700)


def test_directory_that_cannot_be_created_costs_only_time(tmp_path, run_cold, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("JAXCOUNT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert run_cold()[1] == run_cold()[1] == 1


def test_other_toolchain_has_other_entries(cache_directory, run_cold, monkeypatch):
    run_cold()
    monkeypatch.setattr(_disk_cache, "_describe_toolchain", lambda: "another")
    assert run_cold()[1] == 1


def test_other_jax_settings_have_other_entries(cache_directory, run_cold):
    jax.config.update("jax_disable_most_optimizations", True)
    try:
        run_cold()
    finally:
        jax.config.update("jax_disable_most_optimizations", False)
    assert run_cold()[1] == 1


def test_source_edited_after_import_is_never_loaded_for_the_new_source(tmp_path):
    package = shutil.copytree(Path(jc.__file__).parent, tmp_path / "jaxcount")
    script = f"""
import pathlib, jaxcount as jc
path = pathlib.Path({str(package / "families" / "_poisson.py")!r})
path.write_text(path.read_text().replace("pmf(y, row.log_mu)", "pmf(y, row.log_mu + 1)"))
print(jc.fit("y ~ 1", {{"y": [2, 3, 4]}}, family="poisson").params.item())
"""
    environment = os.environ | {"JAXCOUNT_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "-c", script]
    for expected in (np.log(3), np.log(3) - 1):
        output = subprocess.check_output(command, cwd=tmp_path, env=environment)
        assert float(output) == pytest.approx(expected)


def test_custom_family_is_identified_by_its_trace(cache_directory, run_cold):
    for shift, compilation_count in ((0.0, 1), (1.0, 1), (1.0, 0)):
        family = build_shifted_family({"shift": shift})
        result = run_cold(lambda: jc.fit("y ~ 1", {"y": Y}, family=family).params.item())  # noqa: B023
        assert result == (pytest.approx(np.log(3) - shift), compilation_count)


@pytest.mark.parametrize("size", [1, 129, 100_000])
@pytest.mark.parametrize("is_same_process", [True, False])
def test_custom_family_sees_an_array_that_was_edited(
    cache_directory, run_cold, size, is_same_process
):
    shifts = np.zeros(size)
    family = build_shifted_family({"shift": shifts})
    for shift in (0.0, 1.0):
        shifts[-1] = shift
        if not is_same_process:
            run_cold(lambda: None)
        fit = jc.fit("y ~ 1", {"y": Y}, family=family)
        assert fit.params.item() == pytest.approx(np.log(3) - shift)
        assert fit.fitted[0] == pytest.approx(3)


def test_custom_family_sees_an_edit_in_a_scenario_and_inside_jax():
    settings = {}
    family = build_shifted_family(settings)
    scenario = jc.Scenario("y ~ 1", n=400, mean={"Intercept": 0.0}, family=family)
    for shift in (0.0, 2.0):
        settings["shift"] = shift
        assert scenario.sample(seed=1).y.mean() == pytest.approx(np.exp(shift), rel=0.2)
        with jax.enable_x64():
            maximum = jc.solve(Y, np.ones((6, 1)), family=family)
            assert maximum.params.item() == pytest.approx(np.log(3) - shift)


@dataclass
class TailCount:
    threshold: int

    def __call__(self, y, distribution):
        return jnp.sum(y >= self.threshold) * 1.0


def count_tail_by_callback(threshold):
    def count_tail(y, distribution):
        result_shape = jax.ShapeDtypeStruct((), np.float32)
        count = lambda y: np.float32((y >= threshold).sum())  # noqa: E731
        return jax.pure_callback(count, result_shape, y, vmap_method="sequential")

    return count_tail


def test_statistic_sees_a_changed_variable_attribute_or_callback():
    fit, mutable = jc.fit("slugs ~ field", SLUGS), TailCount(0)

    def count_tail(y, distribution):
        return jnp.sum(y >= threshold) * 1.0

    for threshold in (1, 5):
        mutable.threshold = threshold
        for statistic in (count_tail, mutable, count_tail_by_callback(threshold)):
            test = jc.gof(fit, 3, statistic=statistic, seed=1)
            assert test.statistic == (SLUGS.slugs >= threshold).sum()


def test_unchanged_custom_family_is_not_compiled_again(compilations, monkeypatch):
    monkeypatch.setenv("JAXCOUNT_CACHE_DIR", "")
    fit = jc.fit("y ~ 1", {"y": Y}, family=build_shifted_family({"shift": 0.25}))
    first = fit.update().predict()
    compilations.clear()
    assert fit.update().predict().equals(first)
    assert not compilations


def test_size_is_bounded_and_other_files_are_kept(cache_directory, run_cold, monkeypatch):
    run_cold()
    [old] = cache_directory.iterdir()
    os.utime(old, (0, 0))
    (cache_directory / "notes.txt").write_bytes(bytes(10**6))
    monkeypatch.setattr(_disk_cache, "MAX_TOTAL_BYTES", 1.5 * old.stat().st_size)
    monkeypatch.setattr(_disk_cache, "_describe_toolchain", lambda: "another")
    run_cold()
    assert not old.exists()
    assert sorted(path.suffix for path in cache_directory.iterdir()) == [old.suffix, ".txt"]


def test_concurrent_threads_compile_once(cache_directory, run_cold):
    def fit_concurrently():
        with ThreadPoolExecutor(4) as pool:
            return set(pool.map(lambda _: fit_poisson().loglik, range(4)))

    logliks, compilation_count = run_cold(fit_concurrently)
    assert len(logliks) == compilation_count == 1


def test_option_unknown_to_xla_is_dropped(cache_directory, run_cold, monkeypatch):
    monkeypatch.setitem(_executables._CPU_OPTIONS, "xla_cpu_no_such_option", 1)
    assert run_cold(lambda: fit_poisson().params.item())[0] == pytest.approx(np.log(3))


def test_strict_jax_settings_change_no_result(cache_directory, run_cold):
    def analyse():
        fit = jc.fit("slugs ~ field", SLUGS, family="poisson")
        refits = jc.bootstrap(fit, 20, seed=1).params.to_numpy()
        return [*refits.ravel(), jc.gof(fit, 20, seed=1).statistic, *fit.residuals(seed=1)]

    strict = {
        "jax_numpy_rank_promotion": "raise",
        "jax_numpy_dtype_promotion": "strict",
        "jax_debug_infs": True,
        "jax_debug_nans": True,
        "jax_transfer_guard": "disallow",
        "jax_disable_jit": True,
    }
    before = {name: jax.config.values[name] for name in strict}
    try:
        for name, value in strict.items():
            jax.config.update(name, value)
        result = run_cold(analyse)[0]
    finally:
        for name, value in (before | {"jax_transfer_guard": "allow"}).items():
            jax.config.update(name, value)
    assert result == analyse()
