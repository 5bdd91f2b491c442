"""What the kept events show about an incident: its causes and its offending events."""
