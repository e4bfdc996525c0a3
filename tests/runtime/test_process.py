"""How jaxcount lives in a process: settings, compilation, devices, interrupts and memory caps."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import jaxcount as jc

posix_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and signals")
COUNTING = """
import jax, numpy as np, jaxcount as jc
programs = []
def listen(event, seconds, **_):
    if event == "/jax/core/compile/backend_compile_duration":
        programs.append(seconds)
jax.monitoring.register_event_duration_secs_listener(listen)
"""


def run(*chunks, **environment):
    """The words that a program prints in a fresh process."""
    script = "\n".join(map(textwrap.dedent, chunks))
    environment = os.environ | {"JAX_PLATFORMS": "cpu"} | environment
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_no_backend_starts_at_import_and_no_setting_changes():
    script = """
        import sys, jax
        before = dict(jax.config.values)
        import jaxcount as jc
        print(jax._src.xla_bridge.backends_are_initialized(), "matplotlib" in sys.modules)
        jc.gof(jc.fit("slugs ~ 1", jc.datasets.slugs()), 9)
        print(before.items() <= jax.config.values.items(), jax.numpy.ones(1).dtype)
    """
    assert run(script) == ["False", "False", "True", "float32"]


def test_programs_are_few_and_serve_any_shape():
    script = """
        for family, dispersion in [("poisson", "~ 1"), ("nb2", "~ 1"), ("nb2", "~ field")]:
            for mean in ["slugs ~ 1", "slugs ~ field"]:
                jc.fit(mean, jc.datasets.slugs(), family=family, dispersion=dispersion).params
        print(len(programs))
        rng = np.random.default_rng(1)
        def fit(formula, n, mean):
            data = {"y": rng.negative_binomial(2, 2 / (2 + mean), n), "x": rng.normal(size=n)}
            return jc.fit(formula, data)
        fit("y ~ x + I(x^2) + I(x^3)", 3000, 4)
        print(len(programs))
        jc.bootstrap(fit("y ~ x", 500, 3), 2500, seed=1)
        programs.clear()
        jc.bootstrap(fit("y ~ x + I(x^2)", 310, 3.5), 3500, seed=2)
        print(len(programs))
    """
    assert run(COUNTING, script, JAXCOUNT_CACHE_DIR="") == ["3", "3", "0"]


def test_a_long_session_holds_a_bounded_number_of_programs():
    script = """
        jc.runtime._executables._MAX_EXECUTABLE_COUNT = 3
        users_own = jax.jit(lambda x: x + 1)
        users_own(1.0)
        held, draws = [], []
        for link in 2 * ["log", "sqrt"]:
            fit = jc.fit("y ~ 1", {"y": np.arange(20) % 5}, family="poisson", link=link)
            draws.append(fit.simulate(5, seed=1).tolist())
            held.append(len(jax.devices()[0].client.live_executables()))
        programs.clear()
        users_own(1.0)
        print(max(held), draws[:2] == draws[2:], len(programs))
    """
    assert run(COUNTING, script) == ["4", "True", "0"]


def test_jaxs_own_cache_can_be_on_beside_ours(tmp_path):
    script = """
        import jaxcount as jc
        print(round(jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson").loglik, 6))
    """
    expected = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    for directory in ("", str(tmp_path / "ours"), str(tmp_path / "ours")):
        assert run(script, JAXCOUNT_CACHE_DIR=directory, **expected) == ["-171.127529"]


def test_several_devices_share_the_work_and_agree_with_one(tmp_path):
    script = f"""
        import jax, numpy as np, jaxcount as jc
        used = set()
        from benchmarks._paths import use_path
        draw = jc.fitting.Simulator.draw
        def spy(*args):
            used.update((drawn := draw(*args)).padded.devices())
            return drawn
        jc.fitting.Simulator.draw = spy
        path = use_path("accelerator")
        path.__enter__()
        fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
        np.save({str(tmp_path / "params.npy")!r}, jc.bootstrap(fit, 30_000, seed=1).params)
        print(len(used))
    """
    assert run(script, JAX_NUM_CPU_DEVICES="3") == ["3"]
    here = jc.bootstrap(
        jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson"), 30_000, seed=1
    )
    np.testing.assert_allclose(np.load(tmp_path / "params.npy"), here.params, atol=1e-7)


@posix_only
def test_an_interrupt_stops_the_chunks_and_leaves_the_library_usable():
    script = """
        import os, signal, jaxcount as jc
        signal.signal(signal.SIGINT, signal.default_int_handler)
        chunks, draw = [], jc.fitting.Simulator.draw
        def interrupt_once(simulator, block, job):
            chunks.append(block)
            if job > 10 and block.replicates.start == 0:
                os.kill(os.getpid(), signal.SIGINT)
            return draw(simulator, block, job)
        jc.fitting.Simulator.draw = interrupt_once
        fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
        try:
            jc.bootstrap(fit, 20_000_000, seed=1)
        except KeyboardInterrupt:
            print(len(jc.bootstrap(fit, 10, seed=2)), len(chunks) <= os.cpu_count() + 1)
    """
    assert run(script) == ["10", "True"]


@posix_only
def test_oversized_jobs_are_refused_before_anything_large_is_allocated():
    script = """
        import resource, numpy as np, jaxcount as jc
        n = 200_000
        data = {"y": np.arange(n) % 5, "id": "id" + np.arange(n).astype(str).astype(object)}
        fit = jc.fit("slugs ~ 1", jc.datasets.slugs(), family="poisson")
        heavy = jc.fit("y ~ 1", {"y": [1, 2]}, family="poisson", weights=[1e12, 1e12])
        pages = int(open("/proc/self/statm").read().split()[0])
        cap = pages * resource.getpagesize() + 300 * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        for call in [
            lambda: jc.fit("y ~ id", data),
            lambda: jc.fit_arrays(np.ones(10**6), np.broadcast_to(1.0, (10**6, 500))),
            lambda: jc.fit_many(np.broadcast_to(1, (10**6, 10**3)), np.ones((10**3, 1))),
            lambda: fit.simulate(10**8),
            lambda: jc.bootstrap(fit, 10**10),
            lambda: jc.gof(fit, 10**10),
            lambda: jc.bootstrap(heavy),
        ]:
            try:
                call()
            except ValueError as error:
                print("limit" in str(error))
    """
    assert run(script) == ["True"] * 7
