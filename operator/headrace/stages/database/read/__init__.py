"""What all origins of tables share: choosing tables, and the methods FullTable, Incremental and LogBased."""
