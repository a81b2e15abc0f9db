# The size of each arm for 80% power in a t test, by SimDesign. Prints the answer and the fits used, once for each seed.
# usage: Rscript sample_size_simsolve.R SEEDS MAXITER
suppressMessages(library(SimDesign))
settings <- as.integer(commandArgs(TRUE))
fits <- 0
generate <- function(condition, fixed_objects) list(a = rnorm(condition$n, 0.3), b = rnorm(condition$n))
analyse <- function(condition, dat, fixed_objects) {
  fits <<- fits + 1
  c(p = 2 * pt(-abs(mean(dat$a) - mean(dat$b)) / sqrt((var(dat$a) + var(dat$b)) / condition$n), 2 * condition$n - 2))
}
summarise <- function(condition, results, fixed_objects) c(power = mean(unlist(results) <= 0.05))
for (seed in seq_len(settings[1])) {
  set.seed(seed)
  fits <- 0
  solved <- SimSolve(createDesign(n = NA), interval = c(10, 500), b = 0.8, generate, analyse, summarise,
                     maxiter = settings[2], verbose = FALSE, save = FALSE)
  cat(solved$n, fits, "\n")
}
