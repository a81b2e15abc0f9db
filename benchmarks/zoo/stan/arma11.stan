data { int T; vector[T] y; }
parameters { real mu, phi, theta; real<lower=0> sigma; }
model {
  vector[T] errors = y - mu - phi * append_row(mu, y[:T - 1]);
  for (t in 2:T) errors[t] -= theta * errors[t - 1];
  mu ~ normal(0, 10); [phi, theta] ~ normal(0, 2); sigma ~ cauchy(0, 2.5); errors ~ normal(0, sigma);
}
