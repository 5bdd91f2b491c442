"""`compared_with`: the two-sample test of each series against its baseline.

archive                   sums by slice and time, which outlive their series
choose_baseline_events    which of those sums a span is compared with, for each form of `compared_with`
borrow_and_pin_baselines  links one test to its baselines, and pins the baseline of an open incident
comparison_for_status     the two figures that a reading shows, or why it has no baseline
two_sample_evidence       the test
compared_mean             that test for a mean or a named metric
"""
