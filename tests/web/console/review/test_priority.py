from slugline.web.console.recent_results import RecentResult
from slugline.web.console.review.priority import rank_results
from slugline_schemas.fields import get_utc_now


def make_result(confidence, *other_confidences):
    alternatives = tuple((f"other {value}", value) for value in other_confidences)
    return RecentResult(
        0, 0, 0, "Title", ("best",), confidence, alternatives, False, "v", get_utc_now(), None
    )


def test_the_smallest_margin_is_first_whatever_its_confidence():
    results = [make_result(0.9, 0.1), make_result(0.3, 0.1, 0.1), make_result(0.5, 0.49)]
    assert rank_results(results) == [2, 1, 0]


def test_a_result_with_no_alternatives_is_ranked_by_its_confidence():
    assert rank_results([make_result(0.9), make_result(0.6, 0.4), make_result(0.5)]) == [1, 2, 0]
    assert rank_results([]) == []
