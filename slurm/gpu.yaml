# A GPU site: each job is one worker with one GPU. Install the cuda extra, fill this in, then:
#   study run DESIGN cluster=gpu.yaml
kind: slurm
partition: gpu
account: null
workers: 4
gpus: 1  # or a type, such as a100
memory: 16G
walltime: 2h
interface: null
setup: []
directives: []
