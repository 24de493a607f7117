"""Compare a corrected series with a scan without metal."""
