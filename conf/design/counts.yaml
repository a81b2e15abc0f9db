description: Behavioural counts; six methods over mean count and expected CV
study: study.counts:STUDY
factors:
  mean_events: [1, 2, 5, 10, 20, 50, 100]
  expected_cv: [0.1, 0.3, 0.5, 1.0]
  r2: 0.5
  n_observations: 100
methods: [lm, glmm_ml, glmm, lm_predictor, mem, moments]
replicates: 500
