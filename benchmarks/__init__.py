"""What is measured. Class names and labels are stored with results: add to them, never rename."""

from machmeter import preload

preload()
