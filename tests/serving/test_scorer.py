"""How the scorer tells an unscorable headline from a failed model."""

import numpy as np
import pytest

from slugline.classifier.cascade import Scores
from slugline.classifier.pending import Pending
from slugline.errors import ModelError
from slugline.serving.scorer import Scorer
from tests.support.records import make_title_batch


class FakeClassifier:
    """Fails its first `failure_count` calls, and any call that includes the title "invalid"."""

    version = "v"
    paths = None
    labels = tuple("abcd")

    def __init__(self, *, passes_self_test=True, failure_count=0, fails_on_device=False):
        self.fails_on_device = fails_on_device
        self.passes_self_test = passes_self_test
        self.failure_count = failure_count
        self.call_count = 0

    def submit_texts(self, titles, _bodies, _publishers):
        if self.fails_on_device:
            return Pending(lambda: self.score_titles(titles))
        scores = self.score_titles(titles)
        return Pending(lambda: scores)

    def score_titles(self, titles):
        self.call_count += 1
        if "invalid" in titles or self.call_count <= self.failure_count:
            raise RuntimeError("injected failure")
        probabilities = np.eye(4)[[self.labels.index(title) for title in titles]]
        return Scores(probabilities, np.zeros(len(titles), bool), np.zeros(len(titles), bool))

    def run_self_test(self):
        assert self.passes_self_test


@pytest.mark.parametrize("fails_on_device", [False, True])
def test_only_the_unscorable_headline_of_a_batch_is_rejected(fails_on_device):
    scorer = Scorer(FakeClassifier(fails_on_device=fails_on_device))
    scored = scorer.score_batch(make_title_batch(["a", "b", "invalid", "c", "d"]))
    assert [scored.labels[index] for index in scored.label_indices] == list("abcd")
    assert (scored.batch.titles, scored.batch.records.offsets) == (list("abcd"), [0, 1, 3, 4])
    ((record, error),) = scored.batch.rejects
    assert (record.offset, error.reason) == (2, "unscorable")


def test_a_batch_may_have_no_scorable_headline():
    scored = Scorer(FakeClassifier()).score_batch(make_title_batch(["invalid"]))
    assert (len(scored.batch), len(scored.batch.rejects), scored.label_tier_counts) == (0, 1, {})


def test_a_transient_error_rejects_no_record():
    scored = Scorer(FakeClassifier(failure_count=1)).score_batch(make_title_batch("a"))
    assert scored.label_tier_counts == {("a", "ngram"): 1}


def test_a_model_that_fails_its_self_test_raises_instead_of_rejecting_records():
    scorer = Scorer(FakeClassifier(passes_self_test=False, failure_count=99))
    with pytest.raises(ModelError):
        scorer.score_batch(make_title_batch("ab"))
