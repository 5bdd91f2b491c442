"""How much of its traffic each constraint judges, and whether the rest could hide a violation."""
