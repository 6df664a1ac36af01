"""The public `Classifier`, with each combination of tiers."""

import gc
import random
import subprocess
import sys
import weakref
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest

import slugline
from slugline.classifier import classifier as classifier_module
from slugline.classifier.classifier import Classifier
from slugline.classifier.engines.devices import DeviceChoice
from slugline.classifier.engines.engine import Engine
from slugline.classifier.pending import Pending
from slugline_schemas.messages import MAX_TITLE_CHARS, Result
from tests.support.news import make_headlines

NOISY_ROWS = make_headlines(5000, seed=7, noise=0.3)
TEXTS = [row.text for row in NOISY_ROWS]


@pytest.fixture(params=["ngram_model", "transformer_model", "cascade_model"])
def classifier(request):
    return Classifier(request.getfixturevalue(request.param), device="cpu")


def test_results_match_the_schema_and_have_three_ranked_alternatives(classifier):
    rows = make_headlines(100, seed=3)
    results = [Result(**fields) for fields in classifier.classify([row.text for row in rows])]
    correct = [result.label == row.labels[0] for result, row in zip(results, rows, strict=True)]
    assert sum(correct) >= 95
    for result in results:
        predictions = [result, *result.alternatives]
        assert len({prediction.label for prediction in predictions}) == 4
        confidences = [prediction.confidence for prediction in predictions]
        assert confidences == sorted(confidences, reverse=True)
        assert sum(confidences) <= 1.001


def test_a_headline_scores_the_same_alone_and_in_a_batch(classifier):
    texts = [*TEXTS[:60], "很长" * 5000, "a"]
    unbatched = np.concatenate([classifier.score_texts([text]).probabilities for text in texts])
    np.testing.assert_allclose(unbatched, classifier.score_texts(texts).probabilities, atol=1e-5)


def test_malformed_texts_do_not_affect_the_rest_of_the_batch(classifier):
    texts = ["", " ", "\ud83d", "[SEP][PAD]", "\x00", "长" * 900_000, "足球比赛冠军"]
    results = classifier.classify(texts)
    assert results[-1]["label"] == "sports"
    assert len(results[-2]["title"]) == MAX_TITLE_CHARS
    assert classifier.classify([]) == []


def test_upper_case_and_full_width_letters_match_a_lower_case_vocabulary(classifier):
    probabilities = classifier.score_texts(["nba 今日", "NBA 今日", "ＮＢＡ　今日"]).probabilities
    np.testing.assert_allclose(probabilities, probabilities[[0, 0, 0]], atol=1e-5)


def test_two_labels_give_one_alternative(two_label_model):
    (result,) = Classifier(two_label_model).classify(["足球比赛"])
    assert result["label"] == "sports"
    assert [alternative["label"] for alternative in result["alternatives"]] == ["finance"]


def test_the_cascade_escalates_texts_with_low_ngram_confidence(cascade_model):
    ngram_scores = Classifier(cascade_model, device="cpu", max_loss=1).score_texts(TEXTS)
    cascade_scores = Classifier(cascade_model, device="cpu").score_texts(TEXTS)
    escalated = cascade_scores.escalated
    assert not ngram_scores.escalated.any()
    assert 0 < escalated.mean() < 0.6
    ngram_labels = ngram_scores.probabilities.argmax(axis=1)
    changed = cascade_scores.probabilities.argmax(axis=1) != ngram_labels
    assert changed.any()
    assert not changed[~escalated].any()
    confidences = ngram_scores.probabilities.max(axis=1)
    assert np.median(confidences[escalated]) < np.quantile(confidences[~escalated], 0.05)


def test_a_smaller_max_loss_escalates_more_texts(cascade_model):
    escalation_rates = []
    for max_loss in (1, 0.002, 0):
        classifier = Classifier(cascade_model, device="cpu", max_loss=max_loss)
        escalation_rates.append(classifier.score_texts(TEXTS).escalated.mean())
    assert escalation_rates[0] < escalation_rates[1] < escalation_rates[2]


def test_on_a_gpu_the_cascade_loses_nothing_on_dev_at_any_batch_size(cascade_model, monkeypatch):
    load_engine = classifier_module.load_engine

    def load_cpu_engine(directory, tier, _device, _threads):
        return load_engine(directory, tier, "cpu", 1)

    monkeypatch.setattr(classifier_module, "choose_device", lambda _: DeviceChoice("cuda", ""))
    monkeypatch.setattr(classifier_module, "load_engine", load_cpu_engine)
    classifier = Classifier(cascade_model)
    curve = classifier.manifest.cascade.curve
    point = next(point for point in curve if point.escalated == classifier.expected_escalation_rate)
    assert point.escalated < 1
    assert point.accuracy >= curve[-1].accuracy
    escalated = classifier.score_texts(TEXTS[:200]).escalated.tolist()
    assert escalated == [classifier.score_texts([text]).escalated[0] for text in TEXTS[:200]]


def test_batches_in_flight_score_the_same_as_one_at_a_time(classifier):
    batches = [TEXTS[:200], TEXTS[200:201], [], TEXTS[201:300]]
    expected = [classifier.score_texts(texts).probabilities for texts in batches]
    pending_scores = [classifier.submit_texts(texts) for texts in batches]
    with ThreadPoolExecutor(1) as executor:
        actual = list(executor.map(Pending.result, pending_scores))
    for scores, probabilities in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(scores.probabilities, probabilities)


def test_submit_texts_returns_before_the_engine_has_finished(transformer_model):
    logits_future = Future()

    class DelayedEngine(Engine):
        def submit(self, _batch):
            return Pending(lambda: logits_future.result(timeout=0))

    classifier = Classifier(transformer_model, device="cpu").copy_with_engine(DelayedEngine())
    pending_scores = classifier.submit_texts(TEXTS[:2])
    logits_future.set_result(np.eye(len(classifier.labels))[[3, 1]])
    assert pending_scores.result().probabilities.argmax(axis=1).tolist() == [3, 1]


def test_a_classifier_is_freed_by_reference_counting(cascade_model):
    gc.disable()
    try:
        classifier = Classifier(cascade_model, device="cpu", max_loss=0)
        classifier.score_texts(TEXTS[:50])
        reference = weakref.ref(classifier)
        del classifier
        assert reference() is None
    finally:
        gc.enable()


def test_confidence_is_calibrated_in_both_tiers(cascade_model):
    results = Classifier(cascade_model, device="cpu", max_loss=0.0005).classify(TEXTS)
    for tier in ("ngram", "transformer"):
        calibration_errors = [
            result["confidence"] - float(result["label"] == row.labels[0])
            for result, row in zip(results, NOISY_ROWS, strict=True)
            if result["tier"] == tier
        ]
        assert len(calibration_errors) > 200
        assert abs(np.mean(calibration_errors)) < 0.06


@pytest.mark.parametrize("fixture_name", ["ngram_model", "cascade_model"])
def test_text_unlike_the_training_data_is_uncertain(fixture_name, request):
    classifier = Classifier(request.getfixturevalue(fixture_name))
    rng = random.Random(0)
    random_texts = ["".join(chr(rng.randint(0x4E00, 0x9FA5)) for _ in range(15)) for _ in range(50)]
    unfamiliar_texts = ["nba nba stars win the final", "Новости дня", "?!?! 123", *random_texts]
    for result in classifier.classify(unfamiliar_texts):
        assert result["uncertain"]
        assert result["confidence"] < 0.5
    familiar_texts = [row.text for row in make_headlines(500, seed=9)]
    assert classifier.score_texts(familiar_texts).uncertain.mean() < 0.03


def test_serving_on_a_cpu_imports_neither_torch_nor_transformers(cascade_model):
    program = (
        "import sys, slugline_worker.service, slugline.cli;"
        "import slugline.classifier.networks.heads;"
        "from slugline.classifier.classifier import Classifier;"
        "Classifier(sys.argv[1], device='cpu', max_loss=0).classify(['足球']);"
        "print({'torch', 'transformers', 'sklearn'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", program, cascade_model], text=True)
    assert output.strip() == "set()"


def test_classify_accepts_any_iterable_of_texts_and_rejects_a_single_string(ngram_model):
    classifier = slugline.Classifier(str(ngram_model))
    results = classifier.classify(np.array(["足球比赛", "银行利率"]))
    assert [result["label"] for result in results] == ["sports", "finance"]
    with pytest.raises(TypeError, match="list of texts"):
        classifier.classify("足球比赛")
