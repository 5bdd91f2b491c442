"""Online multipliers, and the warnings that come before a proof."""
