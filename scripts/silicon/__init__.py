"""One module for each comparison: functions that measure, which the tests share, and its section of the page."""
