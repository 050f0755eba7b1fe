"""From run folders to one page, with tables and figures beside it."""
