"""Statistics on arrays: e-processes, confidence sequences and the sums that they are computed from.

Read `e_values` first for the test. Then, in `spans`, read `alpha_allocation` for how the false-alarm budget
is spent, and `time_buckets` and `span_sum_queries` for how sums are stored and read. The terms used here are:

    series       one slice of one constraint, which has its own verdict
    accumulator  the number of one stream of summed values: a series, or one group of a series
    bucket       an interval of event time, named by its start in seconds
    tick         a time at which evidence is judged; an event's tick is the first at which it is known
    cell         the sums of one accumulator in one bucket that became known at one tick
    span         the events from some start time up to the newest; each span has its own e-process
    live         of a start time: its span is still tested; older starts are thinned out as time passes
    window       the constraint's own period, which limits how old a span may be and is what figures cover
    cutoff       the time before which a series' evidence is discarded, as after a recovery
    step         one series at one tick
    look         a step with all of its spans, as in a trial's interim analysis
    slot         the place of one group's accumulator within its series
    settled      of a cell: judged and stored; `kept` cells are settled, and `new` ones are not yet
    extended     of a span: starting before the window, which a series with few events may use
    alpha        the part of the false-alarm budget that a test may spend
    side         +1 for "the mean is higher" or a limit's high end, and -1 for lower or its low end
    stats        sufficient statistics, along the last axis of an array; see `sufficient_statistics`
    fraction     a betting fraction k, whose *payoff* for a value x in [0, 1] is 1 + kx
    evidence     log(alpha x e-value), which rejects the null hypothesis at 0 or more

Functions work on many series or looks at once, along the leading axes of their arrays. "By look and span"
names an array's axes in order. Counts are floats, since events can be weighted, and a correction retracts an
event with a negative count. Tiny constants such as 1e-9 only guard against rounding and division by zero.

For an overview of the field, see Ramdas, Grünwald, Vovk and Shafer (2023), "Game-theoretic statistics and
safe anytime-valid inference", Statistical Science 38(4).
"""
