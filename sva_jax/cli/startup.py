"""Sets JAX up for a command. The library itself changes none of its settings."""

import atexit
import contextlib
import gc
import os
from pathlib import Path
from typing import TYPE_CHECKING

from sva_jax.cli.options import read_spec
from sva_jax.cli.terminal import messages, printable, report_warning
from sva_jax.files import compiled_folder
from sva_jax.wording import how_to_install

if TYPE_CHECKING:
    from sva_jax.defences.defence import Defence
    from sva_jax.engine.classifier import Classifier

_NVIDIA_DRIVER = Path("/dev/nvidiactl")


def start_jax() -> None:
    _keep_compiled_code()
    _check_platform()
    atexit.register(gc.freeze)  # or Python walks every traced program before it exits


def open_model(name: str | None, weights: str | None, classes: str | None = None) -> Classifier:
    from sva_jax.models import factories
    from sva_jax.runs.class_naming import class_namer, parse_classes

    start_jax()
    model = factories.open_model(name, weights, class_namer(parse_classes(classes)))
    if licence := getattr(model.apply_fn, "licence", None):
        messages.print(f"Licence of the weights: {printable(licence)}")
    return model


def changed(model: Classifier, spec: list[str] | None, defence: Defence | None) -> Classifier:
    """The model with the fields of `--spec`, and behind a defence."""
    from sva_jax.defences.defend import defend
    from sva_jax.runs.model_config import ModelConfig

    model = ModelConfig(name="--spec", spec=read_spec(spec)).load({"--spec": model})
    return model if defence is None else defend(model, defence)


def _keep_compiled_code() -> None:
    """Turns on JAX's persistent compilation cache, unless the user has placed it already."""
    import jax

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with contextlib.suppress(OSError):  # a read-only cache only costs time
            jax.config.update("jax_compilation_cache_dir", str(compiled_folder()))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _check_platform() -> None:
    import jax

    wanted = os.environ.get("JAX_PLATFORMS", "")
    try:
        platform = jax.default_backend()
    except (RuntimeError, AssertionError) as error:  # the second, if it finds no device at all
        remedy = how_to_install("tpu" if "tpu" in wanted else "cuda")
        cause = str(error) or f"JAX finds no {wanted} device"
        raise ImportError(f"{cause.rstrip('.')}. {remedy}") from error
    if platform == "cpu" and not wanted and _NVIDIA_DRIVER.exists():
        report_warning(f"This runs on the CPU, though there is a GPU. {how_to_install('cuda')}")
