"""From what a program imports to what its builds must have. No name is ever guessed from a module's."""

import re
from collections.abc import Mapping

from runner.cases.program.bundle import Bundle
from runner.model.matrix import COMPILER

# Every build has these.
_OF_EVERY_BUILD = ("PIL", "setuptools", "pkg_resources", "functorch", "triton", "__future__")
_NAMED_AS_THEIR_MODULES = """
accelerate albumentations bitsandbytes click colorama cvxpy dataclasses_json datasets diffusers dill docopt einops
evaluate expecttest filelock fire fvcore gpytorch gymnasium h5py huggingface_hub hypothesis imageio IPython jax jinja2
joblib jsonlines kornia kornia_rs librosa lightning loguru memory_profiler more_itertools networkx ninja nltk numba
numexpr omegaconf onnx onnxruntime onnxscript opt_einsum packaging pandas parameterized peft perfplot plotly polars
prettytable psutil ptflops pyarrow pydantic pyperf pytest pytest_benchmark pytest_codspeed pytorch_lightning regex
requests rich safetensors scipy seaborn sentencepiece six soundfile statsmodels sympy tabulate tensorboard tensordict
termcolor thop threadpoolctl tiktoken timm tokenizers toml tomli torch_geometric torchao torchaudio torchinfo
torchmetrics torchvision tqdm transformers typer typing_extensions tyro wandb xarray
"""
_KNOWN = {
    **{module: module.replace("_", "-").lower() for module in _NAMED_AS_THEIR_MODULES.split()},
    **dict.fromkeys(_OF_EVERY_BUILD, ""),
    **dict.fromkeys(("matplotlib", "mpl_toolkits", "pylab"), "matplotlib"),
    "absl": "absl-py",
    "attr": "attrs",
    "attrs": "attrs",
    "cpuinfo": "py-cpuinfo",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "git": "gitpython",
    "hydra": "hydra-core",
    "pynvml": "nvidia-ml-py",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
# What code needs without importing it.
_IMPLIED = {
    r"(?m)^\s*(import|from)\s+torchvision\b": "torchvision",
    r"\btorch\.compile\b|\bcpp_extension\.|\bcpp_extension import\b|\b_dynamo\.optimize\b": COMPILER,
    r"\btorch\.testing\._internal\b": "expecttest",
    r"\.to_markdown\(": "tabulate",
    r"\bperf_report\b": "pandas matplotlib",
}


def requirements_of(bundle: Bundle) -> list[str]:
    """A module without a known or a declared package is left to the run, which says if it is missing."""
    code = "\n".join(line for source in bundle.run_sources() for line in source.lines)
    implied = [name for pattern, names in _IMPLIED.items() if re.search(pattern, code) for name in names.split()]
    named = (_package_of(module, bundle.declared) for module in bundle.needed())
    return sorted({*filter(None, named), *implied})


def _package_of(module: str, declared: Mapping[str, str]) -> str:
    name = _KNOWN.get(module, module.replace("_", "-").lower())
    # torchvision goes with the build's torch, whatever the project asks for.
    if name in declared and name != "torchvision":
        return declared[name]
    return _KNOWN.get(module, "")
