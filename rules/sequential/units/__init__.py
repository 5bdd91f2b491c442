"""`unit`: limits what one user or conversation can add to a proof."""
