import shlex
import sys
from argparse import ArgumentParser, Namespace

from ..runner.launching import preloading
from .options import add_overwrite, add_repeatable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("design", help="a name from `study list`, a study's folder or a YAML file")
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="key=value",
        help="factors.NAME=[1,2], methods=[a,b], replicates=N, seed=N, out=STORE, cluster=local|slurm|ADDRESS, "
        "cluster.workers=N, priors.METHOD.NAME=, sampler.METHOD.engine=nuts, until.mcse=, timeout=10min, ~key",
    )
    parser.add_argument("--dry-run", action="store_true", help="check the design and estimate its cost; write nothing")
    parser.add_argument("--retry-failed", action="store_true", help="run again the fits that raised or were stopped")
    add_repeatable(parser, "--redo", "NAME", "after a change to a method, or the simulator: fit it again")
    add_repeatable(parser, "--keep", "NAME", "after such a change: vouch for what is stored")
    add_overwrite(parser)
    parser.add_argument("-m", "--multirun", action="store_true", help="a job for each value of a sweep, as in Hydra")
    parser.add_argument("-c", "--cfg", "--resolve", action="store_true", help="print the config, and run nothing")


@preloading()
def main(arguments: Namespace) -> int:
    from ..design.config import compose_config
    from ..design.multirun import compose_jobs
    from ..design.spelling import as_yaml

    # Hydra's own --cfg is followed by the word job.
    words = [word for word in (arguments.design, *arguments.overrides) if not (arguments.cfg and word == "job")] or [""]
    request = words[0], words[1:], {"retry_failed": True} if arguments.retry_failed else {}
    configs = compose_jobs(*request) if arguments.multirun else [compose_config(*request)]
    if arguments.cfg:
        print("---\n".join(map(as_yaml, configs)), end="")
        return 0

    import jax

    from ..design.resolving import resolve
    from ..io.output import terminal
    from ..runner.consent import Consent
    from ..runner.session import carry_out, rehearse

    jax.config.update("jax_platforms", "cpu")  # for this process alone: GPUs are for the workers
    flags = ["--multirun"] * arguments.multirun + ["--retry-failed"] * arguments.retry_failed
    consent = Consent(arguments.redo, arguments.keep, shlex.join(["study", "run", *words, *flags]), arguments.overwrite)
    designs = list(map(resolve, configs))
    for place, design in enumerate(designs):
        try:
            (rehearse if arguments.dry_run else carry_out)(design, terminal(), consent.for_job(designs, place))
        except KeyboardInterrupt:
            command = consent.carrying_on(consent.redo, consent.keep)
            print(f"study: stopped. Finished fits are kept in {design.out}. To resume:\n  {command}", file=sys.stderr)
            return 1
    return 0
