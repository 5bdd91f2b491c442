"""Runs one constraint: filters and slices its events, and keeps its incidents and verdicts.

Start at `evaluator.py`. Its `ConstraintEvaluator` owns the other classes here, and calls them in order.
"""
