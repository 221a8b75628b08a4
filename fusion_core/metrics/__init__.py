"""What classifiers are judged by. What is listed here is offered by `evaluate`, reported, and tested."""

from polyfuse.core.metrics.confusion import F1, BalancedAccuracy, Precision, Recall
from polyfuse.core.metrics.curves import Auc, AveragePrecision
from polyfuse.core.metrics.means import Accuracy, Brier, Cost, LogLoss
from polyfuse.core.metrics.metric import Goal, Metric

METRICS: dict[str, type[Metric]] = {
    metric.name: metric
    for metric in (Accuracy, BalancedAccuracy, Auc, AveragePrecision, LogLoss, Brier, F1, Cost)
}


def metric_of(goal: Goal) -> Metric:
    return METRICS[goal.metric](goal)


def reported(goal: Goal) -> list[Metric]:
    """Return the goal's metric, and then every other that applies."""
    kinds: list[type[Metric]] = [*METRICS.values(), Recall, Precision]
    others = (kind(goal) for kind in kinds if kind.name != goal.metric)
    return [metric_of(goal), *(metric for metric in others if metric.is_reported)]
