# A CPU site. Fill it in, then: study run DESIGN cluster=cpu.yaml
kind: slurm
partition: null  # null leaves the choice to Slurm
account: null
workers: 128
workers_per_job: 8
memory: 2G  # for each worker
walltime: 2h
interface: null  # null takes the route to the nodes; or a network that they share with the driver, such as ib0
setup: []  # such as ["module load python/3.14"]
directives: []  # such as ["--qos=long"]
