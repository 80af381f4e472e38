"""Telling from a metric's name whether higher is better."""

import re

from sklearn import metrics

from gpuboost.training.metrics import higher_is_better

_WORDS = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Za-z][a-z]*\d*")
_HIGHER = re.compile(
    r"(acc|ap|auroc|auprc|corr|corrcoef|correlation|concordance|dice|f1|f2|f1score|fbeta|fmeasure|fscore|gini"
    r"|iou|jaccard|kappa|kendall|ks|lift|map|mapk|mcc|mrr|pearsonr?|pre|prec|profit|qwk|r2|rsquared"
    r"|sensitivity|spearmanr?|specificity|tpr|auc.*|n?dcg.*|.*(accuracy|auc|precision|recall))\d*"
)
_LOWER = re.compile(
    r"(brier|cost|crps|deviance|distance|entropy|err|fnr|fpr|impurity|mase|misclassification|nll|nloglik"
    r"|perplexity|pinball|[nrsw]*(mae|mape|mse|msle|mspe)|.*(errors?|loss))\d*"
)
# "neg_recall" may be a negated recall, or that of the negative class.
_REVERSED = re.compile(r"(?<![a-z])(neg|negated|negative|minus|inv|inverse)(?![a-z])|^(1 ?)?-", re.IGNORECASE)


def is_maximised(metric: str, function_name: str = "") -> bool:
    """By the metric's name, or else by that of the function that computes it."""
    for name in (metric.removeprefix("custom_"), function_name):
        if (known := higher_is_better(name)) is not None:
            return known
        if name.endswith("_score") and hasattr(metrics, name):
            return True
        if _REVERSED.search(name):
            break
        # The last word counts: "f1_loss" is a loss, and "recall_at_cost" a recall.
        for word in map(str.lower, reversed(_WORDS.findall(re.split("@|_at_", name)[0]))):
            if _LOWER.fullmatch(word):
                return False
            if _HIGHER.fullmatch(word):
                return True
    raise ValueError(
        f"Early stopping cannot tell whether a higher {metric!r} is better. Pass maximize=True or False to "
        "train or cv, or give an estimator callbacks=[gpuboost.callback.EarlyStopping(rounds, maximize=...)] "
        "in place of early_stopping_rounds."
    )
