"""A run as an array of Slurm jobs, one for each shard. The cache and the run folder must be on shared storage."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import Any

from runner.backends.choose import Backends
from runner.console import Progress, notice
from runner.errors import EngineError, InputError
from runner.measure.run import measure, provision_all, with_environments
from runner.settings import cache_root, setting
from runner.store import journal
from runner.store.folder import SHARDS, RunFolder
from runner.store.manifest import Shard
from runner.store.merge import check_shards, join_journals, merged_manifest
from runner.text import count, one_line

_MOST_SUBMISSIONS = 4
_DEFAULT_MINUTES = 120
_SECONDS_BETWEEN_LOOKS = 2


def backend_for_jobs(wanted: str, cpus: tuple[int, ...] | None) -> str:
    """Compute nodes seldom have Docker. Asking for Slurm is asking to run there, so `auto` means local."""
    try:
        import submitit  # noqa: F401
    except ImportError:
        raise InputError("--slurm needs submitit.", "Install it: pip install 'torch-ab-runner[slurm]'") from None
    if not shutil.which("sbatch"):
        raise EngineError("sbatch is not on PATH.", "Run this on a login node of the cluster.")
    if cpus:
        raise InputError("--cpus cannot go with --slurm.", "Slurm chooses each job's CPUs.")
    if wanted == "docker" and not setting("REGISTRY"):
        raise InputError(
            "With --slurm, containers come from a registry.", "Set TORCH_AB_REGISTRY, or use --backend local."
        )
    return "docker" if wanted == "docker" else "local"


def measure_on_slurm(folder: RunFolder, backends: Backends) -> None:
    with journal.appending(folder.journal):  # held so that no second runner submits the same shards
        if folder.is_finished():
            return
        shards = _shard_folders(folder, backends)
        for submission in range(_MOST_SUBMISSIONS):
            if not (waiting := [shard for shard in shards if not shard.is_finished()]):
                break
            if submission:
                notice(f"{count(len(waiting), 'shard')} stopped early and will be resumed.")
            _run_array(folder, waiting, total=len(shards))
        if waiting := [shard for shard in shards if not shard.is_finished()]:
            cause = f"Shard {waiting[0].path.name} did not finish in {_MOST_SUBMISSIONS} jobs: {_last_words(folder)}"
            raise EngineError(cause, f"The jobs' output is in {folder.logs / 'slurm'}.")
        finished = check_shards([RunFolder.open(shard.path) for shard in shards])
        merged = merged_manifest(finished)
        folder.update(machine=merged.machine, shard_machines=merged.shard_machines)
        join_journals(finished, folder.journal)


def _shard_folders(folder: RunFolder, backends: Backends) -> list[RunFolder]:
    request = folder.manifest.slurm
    assert request
    environments = provision_all(folder.manifest.builds, backends, folder.logs)
    if not (folder.path / SHARDS).exists():
        folder.update(builds=with_environments(folder.manifest.builds, environments))
    for build, environment in zip(folder.manifest.builds, environments, strict=True):
        if build.backend == "docker" and environment.key:
            backends.docker.registry_named(setting("REGISTRY")).push_image(environment.reference, environment.key)
    shards = []
    for index in range(1, request.shards + 1):
        path = folder.path / SHARDS / str(index)
        changes = {"shard": Shard(index=index, count=request.shards), "slurm": None, "comment": None}
        shards.append(
            RunFolder.open(path)
            if path.exists()
            else RunFolder.create(path, folder.manifest.model_copy(update=changes))
        )
    return shards


def _run_array(folder: RunFolder, shards: list[RunFolder], total: int) -> None:
    import submitit

    executor = submitit.SlurmExecutor(folder.logs.resolve() / "slurm")
    executor.update_parameters(**_parameters(folder))
    try:
        jobs = executor.map_array(
            run_shard, [str(shard.path.resolve()) for shard in shards], [str(cache_root())] * len(shards)
        )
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


def _parameters(folder: RunFolder) -> dict[str, Any]:
    assert folder.manifest.slurm
    chosen = {name.replace("_", "-"): value for name, value in folder.manifest.slurm.parameters.items()}
    threads = max(case.threads for case in folder.cases)
    defaults = {
        "time": str(_DEFAULT_MINUTES),
        "cpus-per-task": str(threads + 1),  # one more for the runner itself
        **(
            {"gpus-per-node": "1"}
            if folder.manifest.options.device == "cuda" and not {"gres", "gpus"} & set(chosen)
            else {}
        ),
    }
    if "mem-per-cpu" not in chosen:
        defaults["mem"] = f"{4 * len(folder.manifest.builds)}G"
    options = {name: value or True for name, value in {**defaults, **chosen}.items()}
    # submitit always writes a time limit, so that one goes through its own parameter.
    return {"job_name": "torch-ab", "time": options.pop("time"), "additional_parameters": options}


def _states(array: str) -> list[str] | None:
    """From squeue, since sacct needs an accounting database. None if the controller did not answer."""
    result = subprocess.run(
        ["squeue", "--noheader", "--array", "--format=%T", f"--jobs={array}"],
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode and "Invalid job id" not in result.stderr:
        return None
    return result.stdout.split()


def _last_words(folder: RunFolder) -> str:
    logs = sorted((folder.logs / "slurm").glob("*.err"), key=lambda path: path.stat().st_mtime)
    return one_line(" ".join(logs[-1].read_text(errors="replace").splitlines()[-2:])) if logs else "it left no output"


def run_shard(path: str, cache: str) -> None:
    """The job. It can be killed at any moment: the next one goes on from the journal."""
    os.environ["TORCH_AB_CACHE_DIR"] = cache
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores it, which would hold up a cancel
    folder, backends = RunFolder.open(Path(path)), Backends()
    earlier = folder.manifest.machine
    if earlier and earlier.id != backends.timing_on(folder.manifest.builds).machine().id and not folder.is_finished():
        notice("This shard began on another node. Times from two cannot be mixed, so it starts anew.")
        shutil.copy(folder.journal, folder.journal.with_name(f"samples-{earlier.id}.jsonl"))
        folder.journal.write_bytes(b"")
    measure(folder, backends)
