# A CPU site. Fill it in, then: study run DESIGN cluster=cpu.yaml
kind: slurm
partition: null  # null leaves the choice to Slurm
account: null
workers: 128
workers_per_job: 8
memory: 2GB  # for each worker
walltime: 2h
interface: null  # a network that the driver and the nodes share, such as ib0
setup: []  # such as ["module load python/3.14"]
directives: []  # such as ["--qos=long"]
