"""Slurm's commands, run so that the variables of the user's shell cannot change what they mean."""

import os
import re
import subprocess

# Each overrides a job script or filters a list of jobs. A driver that is itself a job must not hand its own
# allocation, or its lack of a GPU, to the workers either.
_MISLEADING = re.compile(r"(SBATCH|SQUEUE|SCANCEL|SINFO|SCONTROL|SLURM)_|CUDA_VISIBLE_DEVICES$")
_TO_REACH_THE_CONTROLLER = re.compile(r"SLURM_(CONF|CONF_SERVER|JWT|SACK_\w+)$")


class SlurmCommands:
    """`clusters` are those that get our jobs, if not the local one."""

    def __init__(self, clusters: str | None) -> None:
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if _TO_REACH_THE_CONTROLLER.match(name) or not _MISLEADING.match(name)
        } | ({"SLURM_CLUSTERS": clusters} if clusters else {})

    def ask(self, *command: str) -> str | None:
        """What the command prints, or None if it fails."""
        try:
            # In a session of its own, where Ctrl-C does not reach it.
            done = subprocess.run(command, capture_output=True, text=True, env=self.environment, start_new_session=True)
        except OSError:
            return None
        return None if done.returncode else done.stdout
