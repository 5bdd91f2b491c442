"""Small building blocks that every other part uses: frames, quantities, text and array operations."""
