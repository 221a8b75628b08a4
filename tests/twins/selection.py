"""A plain twin of the choice of members. -1 is a rejection and -2 a missing output."""

import math
from collections import Counter

from twins import diversity


def left_out_evidence(said, truth, n_classes):
    """[sample][class]: log P(this label | class), recounted without the sample, with half a count a bin."""
    answers = [(true, min(label, n_classes)) for true, label in zip(truth, said, strict=True)]
    evidence = []
    for sample, (_, label) in enumerate(answers):
        pairs = Counter(pair for other, pair in enumerate(answers) if other != sample and pair[1] != -2)
        sizes = [sum(n for (true, _), n in pairs.items() if true == c) for c in range(n_classes)]
        rates = [(pairs[c, label] + 0.5) / (sizes[c] + 0.5 * (n_classes + 3)) for c in range(n_classes)]
        evidence.append([0.0 if label == -2 else math.log(rate) for rate in rates])
    return evidence


class Choice:
    """Judges each member that could be added to some chosen ones."""

    def __init__(self, labels, truth, n_classes):
        columns, self.truth, self.n_classes = labels.T.tolist(), truth.tolist(), n_classes
        self.hits = [sum(map(int.__eq__, column, self.truth)) for column in columns]
        self.evidence = [left_out_evidence(column, self.truth, n_classes) for column in columns]
        self.overlap = [[self._overlap(a, b) for b in columns] for a in columns]

    def _overlap(self, a, b):
        value = 1 if a is b else diversity.redundancy(a, b, self.truth)
        return 0 if math.isnan(value) else min(max(value, 0), 1)

    def loss(self, members):
        """The log loss of naive Bayes, in which members that repeat each other share one voice."""
        voices = {a: 1 / sum(self.overlap[a][b] for b in members) for a in members}
        total = 0
        for sample, true in enumerate(self.truth):
            odds = [
                math.exp(sum(voice * self.evidence[member][sample][c] for member, voice in voices.items()))
                for c in range(self.n_classes)
            ]
            total -= math.log(odds[true] / sum(odds) + 1e-3)
        return total / len(self.truth)

    def merit(self, member, chosen):
        """The squared log odds of being right, times the share that each chosen member leaves unsaid."""
        right, wrong = self.hits[member] + 0.5, len(self.truth) - self.hits[member] + 0.5
        strength = max(math.log(right / wrong * (self.n_classes - 1)), 1e-3)
        return strength**2 * math.prod(max(1 - self.overlap[member][other], 1e-6) for other in chosen)
