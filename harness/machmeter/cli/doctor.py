"""`machmeter doctor` checks that this machine can measure."""

import typer


def doctor() -> None:
    """Show the GPU, the libraries, the timer's floor and noise, and other users of the GPU."""
    from machmeter.cli.diagnosis import examine

    raise typer.Exit(0 if examine() else 1)
