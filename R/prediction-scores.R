# The held-out scores of a model's features, and whether they show any skill.

# The probability that a model with no skill passes for one with some, through one of its features.
SKILL_TEST_LEVEL <- 0.01

build_feature_scores <- function(features, correlation, within_correlation) {
  data.frame(held.out.correlation = correlation, within.cluster.correlation = within_correlation %||% NA_real_,
             row.names = features)
}

report_scores <- function(scores, execution_options) {
  log_message(execution_options, describe_scores(scores$held_out_count, scores$correlation, scores$within_correlation))
}

describe_scores <- function(cell_count, correlation, within_correlation) {
  format_mean <- function(x) round(mean(x, na.rm = TRUE), 3)
  paste0("Mean correlation of a feature in ", format_count(cell_count, "held-out cell"), ": ", format_mean(correlation),
         if (!is.null(within_correlation)) paste0(", and ", format_mean(within_correlation), " within clusters"), ".")
}

# Whether neither one of the held-out correlations nor their mean exceeds chance. The mean of features that are
# perfectly correlated has the standard error of one, and that of independent features a smaller one.
lacks_skill <- function(correlation, cell_count) {
  z_scores <- correlation[!is.na(correlation)] * sqrt(cell_count)
  length(z_scores) > 0 && mean(z_scores) < 2 && max(z_scores) < -stats::qnorm(SKILL_TEST_LEVEL / length(z_scores))
}

warn_without_skill <- function(model, features = seq_along(model$features)) {
  correlation <- model$correlation[features]
  if (!lacks_skill(correlation, model$held.out)) return(invisible())
  warning(warningCondition(paste0(
    "The prediction of ", format_names(model$features[features], 3), " has no held-out skill: its mean correlation in ",
    format_count(model$held.out, "held-out cell"), " is ", round(mean(correlation, na.rm = TRUE), 3),
    ", as by chance. Do not interpret its differences between cells. Check that ",
    format_names(names(model$modalities)), " and ", format_names(model$to),
    " are paired by their cell names, or train on more cells."
  ), class = "neuromdavis_skill_warning"))
}
