"""The calculations behind `plan` and the reload preview of `check`."""
