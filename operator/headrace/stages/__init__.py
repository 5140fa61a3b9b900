"""The built-in stage and Connection types. `registry` finds each by its name.

Each layer imports only from those below it: `python`, `processors`, `connectors`, then what connectors share
in `database` and `messages`, then `formats` and `storage`. A type's config is light, and imports the code
that runs it only when the stage is opened, so the operator validates without Arrow or any driver.
"""
