"""The tables that record incidents and what is done about them: alerts, kills, the outbox and the log."""
