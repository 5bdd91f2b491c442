"""The evaluation engine that the commands `run`, `replay`, `gate`, `test` and `demo` share."""
