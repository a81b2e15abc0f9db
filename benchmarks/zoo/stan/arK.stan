data { int K, T; vector[T] y; }
transformed data { matrix[T - K, K] lagged; for (lag in 1:K) lagged[:, lag] = y[K + 1 - lag:T - lag]; }
parameters { real alpha; vector[K] beta; real<lower=0> sigma; }
model {
  alpha ~ normal(0, 10); beta ~ normal(0, 10); sigma ~ cauchy(0, 2.5);
  y[K + 1:] ~ normal_id_glm(lagged, alpha, beta, sigma);
}
