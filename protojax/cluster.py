"""Sends a sweep's cells to Slurm, one job each."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from protojax import paths, sweep
from protojax.errors import Interrupted, UserError, first_line, writing
from protojax.reporting import results
from protojax.reporting.workdir import read_json

_DEFAULTS = {"timeout_min": 240, "cpus_per_task": 2, "name": "protojax"}
_MOST_TIMEOUTS = 20
_POLL_SECONDS = 5
_MOST_ASKS = 60


class Job:
    """One cell. Its folder has all that it needs to go on, so a requeued job starts it again."""

    def __call__(self, path: Path, name: str, seeds: int | None, folder: Path) -> None:
        from protojax.main import configure_jax

        configure_jax()
        try:
            sweep.run_cell(sweep.load(path, [name], seeds)[name], folder / name)
            mistake = ""
        except UserError as error:
            mistake = str(error)
        except Interrupted:
            sys.exit("Stopped and saved.")  # If this is pre-emption, Slurm requeues the job.
        with paths.replacing(_outcome(folder, name)) as file:
            file.write(mistake.encode())

    def checkpoint(self, *arguments: Any) -> Any:
        """Called by submitit before pre-emption or the time limit."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *arguments)


def run(
    path: Path,
    cells: Mapping[str, sweep.Cell],
    seeds: int | None,
    folder: Path,
    parameters: Mapping[str, Any],
    cluster: str = "slurm",
) -> Iterator[tuple[str, sweep.Results | UserError]]:
    """Submits the cells that are not finished or under way, and waits for all of them.

    Args:
        path: The sweep's file. The nodes must share it, and `folder`.
        cells: Those of its cells to run.
        seeds: As for `sweep.load`.
        folder: The sweep's.
        parameters: For submitit's `AutoExecutor.update_parameters`.
        cluster: "local" runs the jobs on this machine, all at once.
    """
    try:
        import submitit
    except ImportError:
        raise UserError('--slurm needs submitit: pip install "protojax[slurm]".') from None
    if cluster == "slurm" and not shutil.which("sbatch"):
        raise UserError("--slurm needs Slurm's sbatch. Run it on a login node of the cluster.")
    logs = (folder := folder.resolve()) / ".jobs"
    executor = submitit.AutoExecutor(logs, cluster, slurm_max_num_timeout=_MOST_TIMEOUTS)

    def under_way(name: str, queued: set[str]) -> Any:
        """Jobs outlive the command, which may be stopped and run again."""
        note = logs / f"{name}.id"
        waits = note.exists() and note.read_text() in queued
        return submitit.SlurmJob(logs, note.read_text()) if waits else None

    def is_alive(job: Any) -> bool:
        return job.job_id in _queued() if cluster == "slurm" else not job.done()

    def submit(name: str) -> Any:
        _outcome(folder, name).unlink(missing_ok=True)
        try:
            executor.update_parameters(**{**_DEFAULTS, **parameters})
            job = executor.submit(Job(), path.resolve(), name, seeds, folder)
        except (NameError, AssertionError, submitit.core.utils.FailedJobError) as error:
            raise UserError(f"Could not submit {name}: {first_line(error)}") from None
        (logs / f"{name}.id").write_text(job.job_id)
        return job

    with writing(logs):
        logs.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(logs / "lock"):
            queued, jobs = _queued() if cluster == "slurm" else set(), {}
            for name, cell in cells.items():
                if job := under_way(name, queued):
                    jobs[name] = job
                elif not sweep.is_finished(cell, folder / name):
                    jobs[name] = submit(name)
    yield from sweep.run({name: cell for name, cell in cells.items() if name not in jobs}, folder)
    for number, (name, job) in enumerate(jobs.items(), start=1):
        print(f"[{number}/{len(jobs)}] {name}: job {job.job_id}", file=sys.stderr)
        outcome = _outcome(folder, name)
        while not outcome.exists() and is_alive(job):
            time.sleep(_POLL_SECONDS)
        if not outcome.exists():
            yield name, UserError(f"Its job ended early. See {job.paths.stderr}.")
        elif mistake := outcome.read_text():
            yield name, UserError(mistake)
        else:
            yield name, read_json(folder / name / "results.json", results.FORMAT_VERSION)


def _queued() -> set[str]:
    """Waiting or running. submitit's own check needs accounting, which not every cluster has."""
    for _ in range(_MOST_ASKS):  # Slurm may be restarting.
        asked = subprocess.run(["squeue", "--me", "-ho", "%i"], capture_output=True, text=True)
        if not asked.returncode:
            return set(asked.stdout.split())
        time.sleep(_POLL_SECONDS)
    raise UserError(f"Any jobs run on, but squeue keeps failing: {asked.stderr.strip()}")


def _outcome(folder: Path, name: str) -> Path:
    """Empty, or a mistake's message. It spares the command from unpickling a job's result."""
    return folder / ".jobs" / f"{name}.outcome"
