"""Running a study: its cells and methods to chunks of replicates, and those to outcomes."""

import os
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Generator, Mapping
from contextlib import closing
from copy import copy
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from .._choices import check_integer
from .._entry_point import entry_point
from ..design import check_size, is_design_allowed
from ..fitting import choose_seed
from ..resampling import Simulation
from ..runtime import compute_fingerprint
from ._attempt import Attempt
from ._checkpoint import Checkpoint
from ._grid import Grid, Scenarios, Settings, annotate_errors, build_scenario, read_grid
from ._manifest import NO_USER_CODE, Analysis, Manifest, get_library_versions
from ._outcomes import Label, Outcomes, append_chunk
from ._protocols import AnyMethod, AnyScenario, Run
from ._results import COLUMNS, Study, warn_of_failures
from ._scenario import Scenario

# Where each replicate is bootstrapped, a chunk holds about this many chunks' worth of refits.
_BOOTSTRAP_CHUNKS = 4
# A function's cost is unknown, so its chunks are small enough to share out and to save often.
_MAX_UNBATCHED_SIZE = 64
_RERUN_REPLICATES = 8
_FIRST = attrgetter("first")


class Cell(NamedTuple):
    """A scenario with the methods that analyse it."""

    scenario: AnyScenario
    methods: list[AnyMethod]
    analyses: list[Analysis]
    #: The most columns that a method's designs can have.
    column_count: int
    #: If set, the outcomes of all other targets are discarded.
    only_target: Label | None = None


@entry_point
def study(
    scenario: Scenarios,
    *,
    grid: Grid | None = None,
    methods: Mapping[str, AnyMethod] | AnyMethod | None = None,
    replicates: int = 1000,
    seed: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = True,
) -> Study:
    """Draw replicates of each scenario, and analyse each replicate by every method.

    Args:
        scenario: A `Scenario`, or a function of the grid's names that returns one.
        grid: The values of each setting. Every combination of them is a cell. Or a table, or a
            list of dicts, with a row for each cell.
        methods: A `Method` for each name, or just one. By default the true model is fitted.
        replicates: The number in each cell. None is dropped or redrawn.
        seed: Replicate i of a cell depends on this, on the cell's scenario and on i alone.
            Without one, the checkpoint's is used, or else a fresh one.
        checkpoint: A folder in which to keep results as they come. The same call resumes from
            it, and so does one with more replicates, cells or methods.
        executor: A `dask.distributed.Client` or `concurrent.futures` executor to run the chunks.
            The default uses every local core or GPU.
        progress: Show a progress bar for long work in a terminal or notebook. Elsewhere, print
            one estimate for work of over a minute.

    Returns:
        A `Study`, whose `performance()` has each method's bias, coverage and rejection rate.

    Examples:
        >>> scenario = jc.Scenario("y ~ 1", n=30, mean={"Intercept": 1.0}, family="poisson")
        >>> result = jc.study(scenario, replicates=200, seed=1)
        >>> bool(result.performance()["coverage"].item() > 0.9)
        True
    """
    cells = plan(scenario, grid, methods, replicates)
    result = run(cells, replicates, seed, checkpoint, executor, progress)
    warn_of_failures(result)
    return result


def plan(
    scenarios: Scenarios,
    grid: Grid | None,
    methods: Any,
    replicates: int,
    keeps_all_targets: bool = True,
) -> list[Cell]:
    """Build and check every cell, before anything is run."""
    check_integer("replicates", replicates)
    every_settings, named = read_grid(grid, COLUMNS), _read_methods(methods)
    cells, numbers = [], 0
    for settings in every_settings:
        scenario = build_scenario(scenarios, settings)
        cells.append(_build_cell(settings, scenario, named or {"model": get_true_model(scenario)}))
        for analysis in cells[-1].analyses:
            numbers += replicates * (2 * (len(analysis.truth) if keeps_all_targets else 1) + 1)
        check_size("the study's results", numbers * len(every_settings) // len(cells))
    return cells


def get_true_model(scenario: AnyScenario) -> AnyMethod:
    if not isinstance(scenario, Scenario):
        raise TypeError("A scenario from a function has no true model to fit. Give a Method.")
    return scenario.method


def run(
    cells: list[Cell],
    replicates: int,
    seed: int | None,
    checkpoint: str | os.PathLike[str] | None,
    executor: Any,
    progress: bool,
) -> Study:
    if checkpoint is None:
        simulation = Simulation(int(replicates), choose_seed(seed), progress, executor)
        analyses = [analysis for cell in cells for analysis in cell.analyses]
        return _complete_study(simulation, cells, analyses, [[] for _ in analyses], None)
    store = Checkpoint(checkpoint)
    with store.writing():
        earlier = store.read_manifest()
        seed = earlier.seed if earlier and seed is None else choose_seed(seed)
        libraries, cells = get_library_versions(), [*map(_fingerprint_cell, cells)]
        if earlier:
            cells = [_adopt_stored_key(cell, earlier) for cell in cells]
        simulation = Simulation(int(replicates), seed, progress, executor)
        analyses = [*cell.analyses for cell in cells]
        current = Manifest(seed, int(replicates), analyses, libraries)
        manifest, stored = store.reconcile(earlier, current)
        chunks = [store.load(old, replicates) if old else [] for old in stored]
        is_edited = [
            old is not None and not new.has_same_code(old) for old, new in zip(stored, analyses)
        ]
        if difference := _find_difference(simulation, cells, chunks, is_edited):
            assert earlier
            store.refuse(
                f"{difference}. The scenario, the method or jaxcount's defaults have changed, or "
                "a function draws random numbers without the study's seed. To continue a study of "
                "uncorrected errors and tests, give its methods small_sample=False",
                earlier,
            )
        store.write_manifest(manifest)
        return _complete_study(simulation, cells, manifest.analyses, chunks, store)


def _fingerprint_cell(cell: Cell) -> Cell:
    """Record each analysis's code of the user's, with the libraries that it may draw from."""
    analyses, scenario = [], cell.scenario
    for method, analysis in zip(cell.methods, cell.analyses):
        code = [*scenario._list_user_code(), *method._list_user_code()]
        digest, has_user_code = compute_fingerprint(
            [code, scenario.key, method.key, get_library_versions()]
        )
        is_hashed = has_user_code or scenario._is_estimated
        analyses.append(analysis._replace(code=digest if is_hashed else NO_USER_CODE))
    return cell._replace(analyses=analyses)


def _adopt_stored_key(cell: Cell, earlier: Manifest) -> Cell:
    """Draw from the stored key of a scenario that was estimated from a pilot.

    Format versions 1 and 2 made that key from digits of the estimates, which differ between
    machines. Rerunning the stored replicates then shows whether it is the same scenario.
    """
    settings = cell.analyses[0].settings
    keys = [analysis.scenario_key for analysis in earlier.analyses if analysis.settings == settings]
    if not (keys and cell.scenario._is_estimated):
        return cell
    scenario = copy(cell.scenario)
    scenario.key = keys[0]
    analyses = [analysis._replace(scenario_key=keys[0]) for analysis in cell.analyses]
    return cell._replace(scenario=scenario, analyses=analyses)


def _find_difference(
    simulation: Simulation, cells: list[Cell], chunks: list[list[Outcomes]], is_edited: list[bool]
) -> str | None:
    """Rerun stored replicates, and describe the first that differs.

    An edit to the user's code may show in any replicate, so all of that analysis's are rerun.
    """
    analyses = [*cell.analyses for cell in cells]
    ranges = [
        [chunk.numbers for chunk in stored]
        if reruns_all
        else [chunk.numbers[:_RERUN_REPLICATES] for chunk in stored[:1]]
        for stored, reruns_all in zip(chunks, is_edited)
    ]
    with closing(_analyse_ranges(simulation, cells, ranges, "rechecked replicates")) as results:
        for index, rerun in results:
            stored = chunks[index][bisect_right(chunks[index], rerun.first, key=_FIRST) - 1]
            if difference := stored.select(rerun.numbers).difference(rerun):
                analysis = analyses[index]
                return f"under the method {analysis.method!r}{analysis.where}, {difference}"
    return None


def _complete_study(
    simulation: Simulation,
    cells: list[Cell],
    analyses: list[Analysis],
    chunks: list[list[Outcomes]],
    store: Checkpoint | None,
) -> Study:
    """Run the replicates that each analysis lacks, and append their outcomes to its `chunks`."""
    ranges = [_find_missing_ranges(stored, simulation.draws) for stored in chunks]
    with closing(_analyse_ranges(simulation, cells, ranges, "replicates")) as results:
        for index, outcomes in results:
            append_chunk(chunks[index], outcomes)
            if store:
                store.save(analyses[index], outcomes)
    live = [(cell.scenario, method) for cell in cells for method in cell.methods]
    return Study(Manifest(simulation.seed, simulation.draws, analyses, {}), chunks, live)


def _analyse_ranges(
    simulation: Simulation, cells: list[Cell], ranges: list[list[range]], label: str
) -> Generator[tuple[int, Outcomes]]:
    """Yield the outcomes of each analysis's `ranges` of replicates, in chunks, with its index.

    Analyses are in the order of the cells and their methods. Methods of a cell that need the same
    replicates share their draws.
    """
    cell_counts = Counter(cell.scenario.n for cell in cells)
    jobs, job_indices = [], []
    for cell_index, cell in enumerate(cells):
        first, size = cell_index * len(cell.methods), _choose_chunk_size(cell, simulation)
        run = Run(cell.scenario, simulation.seed, simulation.draws * cell_counts[cell.scenario.n])
        methods_by_ranges = defaultdict(list)
        for i in range(len(cell.methods)):
            methods_by_ranges[tuple(ranges[first + i])].append(i)
        for shared, indices in methods_by_ranges.items():
            methods = [(cell.methods[i], cell.analyses[i]) for i in indices]
            chunks = [span[i : i + size] for span in shared for i in range(0, len(span), size)]
            jobs.append((_Work(run, methods, cell.only_target), chunks))
            job_indices.append([first + i for i in indices])
    with closing(simulation.run_jobs(jobs, label)) as results:
        for job, outcomes in results:
            yield from zip(job_indices[job], outcomes, strict=True)


@dataclass(frozen=True)
class _Work:
    run: Run
    methods: list[tuple[AnyMethod, Analysis]]
    only_target: Label | None

    def __call__(self, numbers: range) -> list[Outcomes]:
        with annotate_errors(self.methods[0][1].settings):
            drawn = self.run.scenario._draw(self.run.seed, numbers)
        results = []
        for method, analysis in self.methods:
            with annotate_errors(analysis.settings, analysis.method):
                outcomes = Attempt(method, self.run).analyse(drawn)
                if outcomes.numbers != numbers:
                    raise RuntimeError(f"A chunk gave {outcomes.numbers}, not {numbers}.")
            if label := self.only_target:
                outcomes = outcomes._replace(targets={label: outcomes.targets.get(label, {})})
            results.append(outcomes)
        return results


def _read_methods(methods: Any) -> dict[str, AnyMethod] | None:
    if methods is None:
        return None
    named = {"model": methods} if isinstance(methods, AnyMethod) else methods
    pairs = named.items() if isinstance(named, Mapping) else ()
    if not pairs or not all(isinstance(n, str) and isinstance(m, AnyMethod) for n, m in pairs):
        raise TypeError(
            f"Expected a Method, or a dict of names to Methods, not {methods!r}. "
            "Method.from_function makes one from a function."
        )
    return dict(pairs)


def _build_cell(settings: Settings, scenario: AnyScenario, methods: dict[str, AnyMethod]) -> Cell:
    pilot = scenario._draw_pilot()
    truth_of, analyses = scenario._build_truths(pilot), []
    for name, method in methods.items():
        with annotate_errors(settings, name):
            keys = scenario.key, method.key
            analyses.append(Analysis(settings, name, *keys, truth_of(method), method.test))
    column_count = max(len(analysis.truth) for analysis in analyses)
    if not is_design_allowed(scenario.n, column_count):
        # Then the largest factor is absorbed, and no operation can give it dummies.
        column_count -= max((len(levels or ()) for levels in pilot.levels.values()), default=0)
    return Cell(scenario, list(methods.values()), analyses, max(column_count, 1))


def _find_missing_ranges(chunks: list[Outcomes], replicates: int) -> list[range]:
    starts = [0, *(chunk.numbers.stop for chunk in chunks)]
    return [span for span in map(range, starts, [*map(_FIRST, chunks), replicates]) if span]


def _choose_chunk_size(cell: Cell, simulation: Simulation) -> int:
    max_size = simulation.get_chunk_size(max(cell.scenario.n, 1))
    draws = sum(method.draws or 0 for method in cell.methods)
    by_memory = 2 * max_size // cell.column_count  # each replicate may have a design of its own
    by_cost = max_size if all(method._batched for method in cell.methods) else _MAX_UNBATCHED_SIZE
    return max(1, min(max_size, by_memory, by_cost, _BOOTSTRAP_CHUNKS * max_size // max(draws, 1)))
