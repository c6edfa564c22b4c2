"""The timers. docs/timing.md gives the method and the reasons for it."""
