"""What asv measures. Class names and labels are stored with results: add to them, never rename."""

from machmeter.libraries import preload

preload()
