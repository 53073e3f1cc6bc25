"""A run as an array of Slurm jobs, one for each shard. The cache and the run folder must be on shared storage."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from runner.console import Progress, notice
from runner.environments.backends import CONTAINERS, HOST, Backends
from runner.environments.choice import UNREVIEWED, timing_runtime
from runner.environments.provision import as_made, provision_all
from runner.errors import EngineError, InputError
from runner.model.echoes import Echoes
from runner.model.experiment import Shard
from runner.model.withholding import given_to_the_builds, withheld_in
from runner.settings import cache_root, setting
from runner.store import journal, withheld
from runner.store.folder import SHARDS, RunFolder
from runner.store.merge import check_shards, merge_into
from runner.text import count, one_line
from runner.workflows.measuring import measure

_MOST_SUBMISSIONS = 4
_DEFAULT_MINUTES = 120
_SECONDS_BETWEEN_LOOKS = 2


def backend_for_jobs(wanted: str, cpus: tuple[int, ...], is_trusted: bool) -> str:
    """Compute nodes seldom have Docker, so `auto` means local."""
    if wanted == "auto" and not is_trusted:
        remedy = "Use --backend docker with TORCH_AB_REGISTRY. If you trust the code, use --backend local."
        raise InputError(f"Slurm's jobs run without containers by default. {UNREVIEWED}", remedy)
    try:
        import submitit  # noqa: F401
    except ImportError:
        raise InputError("--slurm needs submitit.", "Install it: pip install 'torch-ab-runner[slurm]'") from None
    if not shutil.which("sbatch"):
        raise EngineError("sbatch is not on PATH.", "Run this on a login node of the cluster.")
    if cpus:
        raise InputError("--cpus cannot go with --slurm.", "Slurm chooses each job's CPUs.")
    if wanted == CONTAINERS and not setting("REGISTRY"):
        remedy = "Set TORCH_AB_REGISTRY, or use --backend local."
        raise InputError("With --slurm, containers come from a registry.", remedy)
    return HOST if wanted == "auto" else wanted


def measure_on_slurm(folder: RunFolder, backends: Backends) -> None:
    with journal.appending(folder.journal):  # held so that no second runner submits the same shards
        if folder.is_whole():
            return
        folder.restore()
        shards = _shard_folders(folder, backends)
        for submission in range(_MOST_SUBMISSIONS):
            if not (waiting := [shard for shard in shards if not shard.is_whole()]):
                break
            if submission:
                notice(f"{count(len(waiting), 'shard')} stopped early and will be resumed.")
            _run_array(folder, waiting, total=len(shards))
            shards = [RunFolder.open(shard.path) for shard in shards]  # a job adds a program's cases to its folder
        if waiting := [shard for shard in shards if not shard.is_whole()]:
            cause = f"Shard {waiting[0].path.name} did not finish in {_MOST_SUBMISSIONS} jobs: {_last_words(folder)}"
            raise EngineError(cause, f"The jobs' output is in {folder.logs / 'slurm'}.")
        merge_into(folder, check_shards(shards))


def _shard_folders(folder: RunFolder, backends: Backends) -> list[RunFolder]:
    request = folder.experiment.slurm
    assert request
    environments = provision_all(folder.experiment.builds, backends, folder.logs)
    if not (folder.path / SHARDS).exists():
        folder.update(builds=list(map(as_made, folder.experiment.builds, environments)))
    for build, environment in zip(folder.experiment.builds, environments, strict=True):
        if environment.key and (shared := backends[build.backend].shared):
            shared.push_build(environment.key)
    shards = []
    for index in range(1, request.shards + 1):
        path = folder.path / SHARDS / str(index)
        own = folder.experiment.replace(shard=Shard(index=index, count=request.shards), slurm=None, comment=None)
        shards.append(RunFolder.open(path) if path.exists() else RunFolder.create(path, own))
    return shards


def _run_array(folder: RunFolder, shards: list[RunFolder], total: int) -> None:
    import submitit

    executor = submitit.SlurmExecutor(folder.logs.resolve() / "slurm")
    executor.update_parameters(**_parameters(folder))
    job, paths = partial(run_shard, cache=str(cache_root())), [str(shard.path.resolve()) for shard in shards]
    try:
        with _handing_on_withheld_values(folder):
            jobs = executor.map_array(job, paths)
    except submitit.core.utils.FailedJobError as error:
        raise EngineError(f"Slurm refused the jobs: {one_line(str(error))}", "Check --slurm-option.") from None
    array = str(jobs[0].job_id).partition("_")[0]
    try:
        with Progress(f"Measuring in Slurm job {array}") as progress:
            while (states := _states(array)) != []:
                done = sum(shard.is_finished() for shard in shards)
                queue = f", {states.count('RUNNING')} running, {states.count('PENDING')} waiting" if states else ""
                progress.advance_to(done, len(shards), f"{total - len(shards) + done} of {total} shards done{queue}")
                time.sleep(_SECONDS_BETWEEN_LOOKS)
    except BaseException:
        subprocess.run(["scancel", array], check=False)
        notice(f"Slurm job {array} is cancelled.")
        raise


@contextlib.contextmanager
def _handing_on_withheld_values(folder: RunFolder) -> Iterator[None]:
    """The jobs inherit them as variables, since a node need not have the user's home."""
    values = given_to_the_builds(folder.experiment)
    variables = withheld.as_variables(values)
    added = variables.keys() - os.environ.keys()
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]
        # sbatch has its own copy by now.
        options = Echoes(withheld_in(folder.experiment))
        for script in (folder.logs / "slurm").glob("*.sh") if options else ():
            script.write_bytes(options.masked_bytes(script.read_bytes()))


def _parameters(folder: RunFolder) -> dict[str, Any]:
    assert folder.experiment.slurm
    chosen = {name.replace("_", "-"): value for name, value in folder.experiment.slurm.parameters.items()}
    # Each job lists a program for itself, so its thread counts are not known here.
    threads = max([case.threads for case in folder.experiment.cases] or folder.experiment.options.threads or [1])
    defaults = {"time": str(_DEFAULT_MINUTES), "cpus-per-task": str(threads + 1)}  # one more for the runner itself
    if folder.experiment.options.device == "cuda" and not {"gres", "gpus"} & set(chosen):
        defaults["gpus-per-node"] = "1"
    if "mem-per-cpu" not in chosen:
        defaults["mem"] = f"{4 * len(folder.experiment.builds)}G"
    options = {name: value or True for name, value in {**defaults, **chosen}.items()}
    # submitit always writes a time limit, so that one goes through its own parameter.
    return {"job_name": "torch-ab", "time": options.pop("time"), "additional_parameters": options}


def _states(array: str) -> list[str] | None:
    """From squeue, since sacct needs an accounting database. None if the controller did not answer."""
    command = ["squeue", "--noheader", "--array", "--format=%T", f"--jobs={array}"]
    result = subprocess.run(command, capture_output=True, text=True)
    return None if result.returncode and "Invalid job id" not in result.stderr else result.stdout.split()


def _last_words(folder: RunFolder) -> str:
    logs = sorted((folder.logs / "slurm").glob("*.err"), key=lambda path: path.stat().st_mtime)
    return one_line(" ".join(logs[-1].read_text(errors="replace").splitlines()[-2:])) if logs else "it left no output"


def run_shard(path: str, cache: str) -> None:
    """The job. It can be killed at any moment: the next one goes on from the journal."""
    os.environ["TORCH_AB_CACHE_DIR"] = cache
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores it, which would hold up a cancel
    folder, backends = RunFolder.open(Path(path)), Backends()
    earlier, here = folder.experiment.machine, timing_runtime(backends, folder.experiment.builds).machine()
    if earlier and earlier.id != here.id and not folder.is_whole():
        notice("This shard began on another node. Times from two cannot be mixed, so it starts anew.")
        shutil.copy(folder.journal, folder.journal.with_name(f"samples-{earlier.id}.jsonl"))
        folder.journal.write_bytes(b"")
    measure(folder, backends)
