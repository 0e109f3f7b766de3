import pytest


@pytest.fixture(autouse=True)
def seeded_and_on_one_thread():
    """On a busy machine, PyTorch's threads make small operations many times slower."""
    torch = pytest.importorskip("torch")
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def device():
    """A GPU or, failing that, PyTorch's lazy device, whose tensors NumPy cannot read either."""
    torch = pytest.importorskip("torch")
    if torch.cuda.is_available():
        return "cuda"
    if torch.backends.mps.is_available():
        return "mps"
    pytest.importorskip("torch._lazy.ts_backend").init()
    return "lazy"
