"""Invariants: functions of the columns that are constant along each trajectory."""
