"""The promotion gate: the checks that a candidate version must pass to replace the live one.

- `rules`: the rules that can refuse a version, with their thresholds. Add a new rule there.
- `coverage_rules`: the rules for labels that the evaluation rows cannot judge.
- `agreement_rules`: the rules for a baseline that has pseudo-labels and few true labels.
- `baseline`: applies the candidate's aliases to the baseline's labels.
- `gate`: evaluates the candidate and the baseline, and applies the rules to the results.
- `evaluation_rows`: selects the rows and the corrections that the gate evaluates on.
- `label_change`: the difference between two versions' label sets.
- `promotion`: the entry point, which runs the gate and then appends the release.
"""
