study: plain.py
factors: {centre: [0, 1]}
methods: [means]
replicates: 6
figures: []
cluster: {workers: 1}
