"""Makes tables and pages of records. It needs neither torch nor a GPU."""
