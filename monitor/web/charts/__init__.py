"""What the charts show, and where each mark goes. Templates turn that into SVG."""
