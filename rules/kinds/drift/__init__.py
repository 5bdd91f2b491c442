"""`drift`: how far each field's distribution lies from that of a baseline.

bins         a field's values, as small numbers
blocks       a slice's counts by bin over time, and the spans that are tested
baselines    the counts that a span is compared with
distance     the distance between two sets of counts, and its confidence bounds
allowance    what the burst allowance makes of those bounds
search       the looks at which a field's incident opens, worsens and closes
description  what moved, in words, and the two distributions for display
evidence     all of these together
"""
