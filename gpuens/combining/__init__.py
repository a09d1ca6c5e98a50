"""Frozen combiners: a procedure or a supervised head that turns several scores of a row into one."""
