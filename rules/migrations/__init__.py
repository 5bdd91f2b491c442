"""The steps that bring saved state from older formats up to date. `rules.state.migration` runs them."""
