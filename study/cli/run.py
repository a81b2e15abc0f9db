import shlex
import sys
from argparse import ArgumentParser, Namespace

from ..runner.launching import preloading


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("design", help="a name from `study list`, or a YAML file")
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="key=value",
        help="factors.NAME=[1,2], methods=[a,b], replicates=N, seed=N, out=STORE, cluster=local|slurm|ADDRESS, "
        "cluster.workers=N, priors.METHOD.NAME=, sampler.METHOD.engine=nuts, until.mcse=, mode=calibration",
    )
    parser.add_argument("--dry-run", action="store_true", help="check the design and estimate its cost; write nothing")
    parser.add_argument("--retry-failed", action="store_true", help="run again the fits that raised or killed a worker")


@preloading()
def main(arguments: Namespace) -> int:
    import jax

    from ..design.resolving import prepare
    from ..io.output import terminal
    from ..runner.session import carry_out, rehearse

    jax.config.update("jax_platforms", "cpu")  # for this process alone: GPUs are for the workers
    design = prepare(arguments.design, arguments.overrides, {"retry_failed": True} if arguments.retry_failed else {})
    act = rehearse if arguments.dry_run else carry_out
    try:
        act(design, terminal())
    except KeyboardInterrupt:
        command = shlex.join(["study", "run", arguments.design, *arguments.overrides])
        print(f"study: stopped. Finished fits are kept in {design.out}. To resume:\n  {command}", file=sys.stderr)
        return 1
    return 0
