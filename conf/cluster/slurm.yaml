kind: slurm
workers: 16  # at most; jobs are submitted only while there is work for them
workers_per_job: 1
device: auto
partition: null
account: null
walltime: 1h
memory: 4G  # for each worker
gpus: 0  # for each job: 0, 1, or a type such as a100
interface: null
setup: []  # shell lines that run before the worker starts
directives: []  # further #SBATCH options
