"""Pure decisions about notices, retraining and kills. Nothing here does I/O."""
