# A plan for the sparrows, simulated and fitted independently in lme4.
# Usage: Rscript counts_plan_lme4.R PILOT.csv LAYOUT.csv DRAWS.csv REPLICATES MINUTES
# DRAWS.csv has the pilot's posterior. Prints CSV: each replicate's true and estimated repeatability of males, and the
# p-value of ChickAge.
suppressMessages(library(lme4))
args <- commandArgs(TRUE)
pilot <- na.omit(read.csv(args[1])[c("MVisit1", "EffectiveTime", "DVDInfoChickNb", "ChickAge")])
rows <- read.csv(args[2])
draws <- read.csv(args[3])
rows$row <- seq_len(nrow(rows))
groups <- names(rows)[sapply(rows, function(level) length(unique(level)) < nrow(rows)) | names(rows) == "row"]
formula <- reformulate(c("DVDInfoChickNb", "ChickAge", sprintf("(1|%s)", groups)), "visits")

repeatability <- function(variances, explained) expm1(variances[["SocialDadID"]]) / expm1(sum(variances) + explained)
explained <- function(table, slopes) var(drop(as.matrix(table[c("DVDInfoChickNb", "ChickAge")]) %*% slopes))
set.seed(1)
found <- replicate(as.integer(args[4]), {
  draw <- unlist(draws[sample(nrow(draws), 1), ])
  slopes <- draw[c("DVDInfoChickNb", "ChickAge")]
  rows$DVDInfoChickNb <- sample(pilot$DVDInfoChickNb, max(rows$BroodRef), TRUE)[rows$BroodRef]
  rows$ChickAge <- sample(pilot$ChickAge, nrow(rows), TRUE)
  sds <- draw[setdiff(names(draw), c("Intercept", names(slopes)))]
  effects <- sapply(names(sds), function(group) rnorm(max(rows[[group]]), 0, sds[[group]])[rows[[group]]])
  linear <- draw[["Intercept"]] + as.matrix(rows[names(slopes)]) %*% slopes + rowSums(effects)
  rows$visits <- rpois(nrow(rows), as.numeric(args[5]) * exp(linear))
  seconds <- system.time(fit <- suppressMessages(suppressWarnings(glmer(formula, rows, poisson))))[["user.self"]]
  c(truth = repeatability(sds^2, explained(pilot, slopes)),
    estimate = repeatability(unlist(VarCorr(fit)), explained(rows, fixef(fit)[-1])),
    p_value = suppressWarnings(coef(summary(fit))["ChickAge", 4]), seconds = seconds)
})
write.csv(t(found), row.names = FALSE)
