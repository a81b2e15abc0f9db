# A mixed model in glmmTMB, to compare with `study fit counts`.
# Usage: Rscript counts_glmmtmb.R DATA.csv FORMULA FAMILY [ZERO_FORMULA [reml]]      (the formula may use (1|row))
# Prints CSV, with the quantities and units of parameters.csv, and the log likelihood.
suppressMessages(library(glmmTMB))
args <- commandArgs(TRUE)
data <- read.csv(args[1])
data$row <- seq_len(nrow(data))
family <- if (args[3] == "gamma") Gamma(link = "log") else args[3]
zeros <- as.formula(if (length(args) > 3) args[4] else "~0")
model <- suppressWarnings(glmmTMB(as.formula(args[2]), data, family = family, ziformula = zeros, REML = length(args) > 4))

rows <- function(quantity, unit, estimate, se = NA) data.frame(quantity, unit, estimate, se)
fixed <- summary(model)$coefficients
found <- list(rows("coefficient", rownames(fixed$cond), fixed$cond[, 1], fixed$cond[, 2]))
if (!is.null(fixed$zi)) found <- c(found, list(rows("zero_coefficient", rownames(fixed$zi), fixed$zi[, 1], fixed$zi[, 2])))
for (number in seq_along(VarCorr(model)$cond)) {
  group <- sub("\\.[0-9]$", "", names(VarCorr(model)$cond)[number])
  part <- VarCorr(model)$cond[[number]]
  sds <- attr(part, "stddev")
  is_slope <- names(sds) != "(Intercept)"
  quantity <- if (group == "row") "sigma" else ifelse(is_slope, "slope_sd", "group_sd")
  unit <- if (group == "row") "" else ifelse(is_slope, paste0(names(sds), "|", group), group)
  found <- c(found, list(rows(quantity, unit, sds)))
  if (length(sds) == 2 && attr(part, "blockCode") == 1)
    found <- c(found, list(rows("correlation", paste0(paste(names(sds), collapse = ","), "|", group), attr(part, "correlation")[2])))
}
own <- switch(sub("truncated_", "", args[3]), nbinom2 = c(dispersion = sigma(model)), gamma = c(shape = sigma(model)^-2),
              gaussian = c(sigma = sigma(model)), tweedie = c(dispersion = sigma(model), power = unname(family_params(model))))
own <- c(own, log_likelihood = -model$fit$objective)
write.csv(do.call(rbind, c(found, list(rows(names(own), "", own)))), row.names = FALSE)
