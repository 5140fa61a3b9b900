"""StreamSets' expression language, which is that of JSP 2.0 with functions for records.

A field's type shows only in the data, so an operand has a kind (`values`) and not a type of SQL's. Where the
language goes by the type, as a comparison of two fields does, the SQL tests it for each record.
"""
