import pytest


@pytest.fixture(autouse=True)
def quicker_interpreter(monkeypatch):
    """Triton's interpreter patches its whole language again at each call of a device function.

    That is 40% of its time, and once for each function in a launch is enough.
    """
    interpreter = pytest.importorskip("triton.runtime.interpreter")
    patch, launch, scopes = interpreter._patch_lang, interpreter.GridExecutor.__call__, {}

    def patch_once(function):
        return scopes.get(function) or scopes.setdefault(function, patch(function))

    def launch_afresh(*arguments, **options):
        scopes.clear()
        return launch(*arguments, **options)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch_afresh)


@pytest.fixture(autouse=True)
def no_plans():
    """Tests change the limits from which a plan is made."""
    pytest.importorskip("triton")
    from machmeter_kernels._launches import clear_plans

    clear_plans()
    yield
    clear_plans()
