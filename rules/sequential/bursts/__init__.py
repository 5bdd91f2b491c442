"""The burst allowance: a violation must go well beyond the bursts that a series shows when it is healthy.

The e-process tests whether the limit is kept over every span of time, which real traffic breaks whenever one
conversation goes wrong or an evening is worse than a morning. The allowance is a second condition, so it only
removes alarms. It is a heuristic, and `benchmarks/simulations/bursts.py` measures how well it works.

    five_minute_sums      today's events, until their day is summarised
    daily_summaries       each day's events, reduced to a few numbers
    history               stores the summaries and the incidents, and decides which days are healthy
    learn_from_days       the profile of bursts that the healthy days show
    learnt_profile        that profile, and the allowance that follows from it
    burst_duration_limit  when an excess has lasted too long to be a burst
    allowance_gate        the *gate*: the test of a series' spans against its allowance
    constraint_allowance  all the gates of one constraint
"""
