"""The migration from format 1 to format 2. Each module here is one step, and is found automatically.

A step defines any of these functions, which change their first argument in place:

    upgrade_source(parts, schema, constraints)     all parts of one source; these run first
    upgrade_constraint(parts, schema, constraint)  one constraint's parts, named as in `evidence/state/0`
    upgrade_KIND(record)                           one JSON record, where KIND is that of its `RecordFormat`

Steps run in the order of their module's `ORDER`, by default 0, and then of its name.
The parts under `join/` are absent when state is loaded only to be shown.
`rules.migrations.step_helpers` has the common edits.
"""
