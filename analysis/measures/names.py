"""What measures are called in headings."""

_NAMES = {
    "empirical_se": "Empirical SE",
    "rmse": "RMSE",
    "mse": "MSE",
    "model_se": "Model SE",
    "model_se_error": "Error in model SE (%)",
    "bias_eliminated_coverage": "Bias-eliminated coverage",
    "type_i_error": "Type I error",
    "n_unconverged": "Unconverged",
    "n_failed": "Failed",
    "rmse_difference": "RMSE difference",
    "mse_difference": "MSE difference",
}


def measure_name(measure: str) -> str:
    return _NAMES.get(measure, measure[:1].upper() + measure[1:].replace("_", " "))
