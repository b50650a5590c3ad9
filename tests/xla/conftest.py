import jax
import pytest

from cntk import device
from reknit.backends import gpus

# This must come before JAX first computes, and so while the tests are collected.
jax.config.update("jax_num_cpu_devices", 2)


@pytest.fixture(params=["cpu", "gpu"])
def gpu(request, machine):
    """GPU 0: first a stand-in on the CPU, and then the real one if there is one."""
    machine("cpu" if request.param == "cpu" else "")
    if not gpus.jax_devices():
        pytest.skip("there is no GPU")
    return device.gpu(0)


@pytest.fixture
def on_xla(gpu, monkeypatch):
    """Makes XLA on that GPU the default backend."""
    monkeypatch.setenv("REKNIT_BACKEND", "xla")
    monkeypatch.setattr(gpus, "jax_cpu", lambda: gpus.jax_devices()[0])


@pytest.fixture
def machine(monkeypatch):
    """`machine(platform)` starts afresh, with the devices of that platform of JAX as the GPUs."""

    def forget():
        gpus.release()
        gpus.may_exist.cache_clear()
        gpus._search.cache_clear()

    def start(platform):
        monkeypatch.setenv("REKNIT_GPU_PLATFORM", platform)
        monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")  # for child processes
        monkeypatch.delenv("REKNIT_BACKEND", raising=False)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(device, "_default", None)
        monkeypatch.setattr(device, "_excluded", [])
        forget()

    yield start
    forget()


@pytest.fixture
def two_gpus(machine):
    machine("cpu")


@pytest.fixture
def compilations():
    """A list that grows with each compilation by XLA."""
    seen = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
