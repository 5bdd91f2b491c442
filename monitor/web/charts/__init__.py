"""What the charts show. pygal draws them as SVG, which the style sheet colours."""
