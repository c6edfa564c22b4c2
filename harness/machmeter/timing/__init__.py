"""The timers. docs/reference/timing.md gives the method and the reasons for it."""
