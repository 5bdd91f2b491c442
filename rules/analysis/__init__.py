"""Questions that are answered apart from the verdicts: `plan`, `advise`, and the causes of an incident."""
