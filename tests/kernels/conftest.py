import pytest
import torch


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


@pytest.fixture
def change_limits(triton_device, monkeypatch):
    from machmeter_kernels import _gpu

    def change(**fields):
        changed = _gpu.limits(torch.device(triton_device))._replace(**fields)
        monkeypatch.setattr(_gpu, "WITHOUT_A_GPU", changed)
        monkeypatch.setattr(_gpu, "_ask", lambda device: changed)

    return change


@pytest.fixture(params=["this GPU", "a GPU without TMA"])
def either_path(request, change_limits, triton_device):
    if request.param != "this GPU":
        change_limits(has_tma=False)
    elif triton_device == "cpu":
        pytest.skip("the TMA path is CUDA C++, which Triton's interpreter cannot run")


@pytest.fixture
def float8_device(triton_device):
    if triton_device == "cuda" and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no float8")
    return triton_device
