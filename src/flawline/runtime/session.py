"""Opening ONNX Runtime sessions."""

import onnxruntime as ort

from flawline.support.errors import FlawlineError, some

PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "openvino": "OpenVINOExecutionProvider",
}


class ProviderError(FlawlineError):
    """The model is sound, but cannot run where it was asked to."""


def available() -> list[str]:
    return [name for name, provider in PROVIDERS.items() if provider in ort.get_available_providers()]


def open_session(model: bytes, name: str, threads: int, provider: str) -> ort.InferenceSession:
    if provider not in available():
        raise FlawlineError(f"The provider {provider!r} is not installed. Installed: {some(available())}.")
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Failures come back as exceptions.
    # A waiting thread spins on a core that decoding, or another program, may need. But waking a sleeping one for
    # each layer takes longer than a tile's whole network. So it spins briefly, and only during a run.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "100")
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        session = ort.InferenceSession(model, options, providers=[PROVIDERS[provider]])
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise FlawlineError(f"{name} is damaged, or not an ONNX model.") from error
    # If a provider fails, at the start or in a later run, ONNX Runtime would go on with the CPU.
    if PROVIDERS[provider] not in session.get_providers():
        raise ProviderError(
            f"The provider {provider!r} is installed, but could not start. "
            "Check its driver and libraries, or use `--provider cpu`."
        )
    session.disable_fallback()
    return session
