"""The steps of store format 2. Each module here is one step, and is found automatically.

A step defines either or both of these functions. All run in one transaction:

    upgrade_tables()                  changes tables, with Alembic's `op`; these run first
    upgrade_rows(connection, config)  rewrites the rows of a store that had format 1

A step describes the tables that it needs with `sa.table`, since their definitions elsewhere will change.
"""
