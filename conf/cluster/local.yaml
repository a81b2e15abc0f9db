kind: local
workers: null  # one for each GPU in use; otherwise as many as the cores and memory allow
device: auto
