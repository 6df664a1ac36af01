"""The gate's error rates on simulated models. With `-s`, this prints the rates in `gate.md`."""

import pytest

from tests.promotion.simulation import Defect, Scenario, measure_pass_rate


@pytest.mark.parametrize(
    "scenario",
    [
        Scenario(label_count=5, row_count=20),
        Scenario(label_count=2, row_count=50),
        Scenario(label_count=10, row_count=100),
        Scenario(label_count=10, row_count=1000),
        Scenario(label_count=10, row_count=5000, is_balanced=False),
        Scenario(label_count=50, row_count=200, is_balanced=False),
        Scenario(label_count=50, row_count=2000),
        Scenario(label_count=10, row_count=200, is_multi_label=True),
        Scenario(label_count=30, row_count=1000, is_balanced=False, is_multi_label=True),
    ],
)
def test_at_least_95_percent_of_equally_good_retrainings_pass(scenario):
    pass_rate = measure_pass_rate(scenario, Defect(), trial_count=500)
    print(f"{scenario}: {pass_rate:.1%} pass")
    assert pass_rate >= 0.95


@pytest.mark.parametrize(
    ("scenario", "defect"),
    [
        (Scenario(10, 500), Defect(accuracy_drop=0.07)),
        (Scenario(10, 5000), Defect(accuracy_drop=0.02)),
        (Scenario(10, 500), Defect(recall_drop=0.3)),
        (Scenario(10, 2000, is_balanced=False, is_multi_label=True), Defect(recall_drop=0.3)),
        (Scenario(50, 200, is_balanced=False), Defect(swaps_labels=True)),
        (Scenario(10, 50), Defect(dev_label_count=2)),
        (Scenario(10, 1000), Defect(dev_label_count=9)),
        (Scenario(5, 20), Defect(uncertain_fraction=1)),
        (Scenario(10, 1000), Defect(uncertain_fraction=0.2)),
    ],
)
def test_at_least_95_percent_of_worse_or_unevaluated_candidates_are_refused(scenario, defect):
    refusal_rate = 1 - measure_pass_rate(scenario, defect, trial_count=200)
    print(f"{scenario}, {defect}: {refusal_rate:.1%} refused")
    assert refusal_rate >= 0.95
