"""The sentences about verdicts, evidence and incidents that all kinds share. Each module has one topic.

The code that judges passes its figures to a function here, and builds no sentence itself. A kind words its
own findings in its own module, and `monitor/presentation` words what the daemon says about itself.
"""
