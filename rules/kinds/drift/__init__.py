"""`drift`: how far each field's distribution lies from that of a baseline.

Read the modules in this order:

    bins                   a field's values, as small numbers
    learn_shared_bins      the bins of all the fields together
    distance               the distance between two sets of counts, and its confidence bounds
    count_history          a slice's counts by bin over time, and the spans that are tested
    baselines              the counts that a span is compared with
    burst_allowance        what the burst allowance makes of the bounds
    prefilter              a cheap test that spares most fields the search
    incident_search        the looks at which a field's incident opens, worsens and closes
    figures_for_status     a field's figures over its window
    describe_what_moved    what moved, in words, and the two distributions for display
    values_that_rose_most  the values that gained most, for the search for causes
    evidence               all of these together
    constraint             the settings and their checks
"""
