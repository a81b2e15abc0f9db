description: The model of real fits; a covariate of switching, with two or three states in truth and in the fit
study: study.movement:ROAMING
factors:
  states: [2, 3]
  slope: [0, 0.7]
  error: gps
  n_tracks: 5
  n_locations: 200
methods: [joint, joint_three]
replicates: 10
