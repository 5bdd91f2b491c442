"""The sequential tests on which every kind with confidence bounds is built. `rules.stats` defines their
terms.
"""
