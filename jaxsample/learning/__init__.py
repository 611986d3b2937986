"""From a table of cases to answers, tables and structures."""
