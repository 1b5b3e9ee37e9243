"""What is compared, where its files lie, and the form of a result."""

import math
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float32]

# One engine's results for one case. docs/compare.md lists the fields.
Row = dict[str, Any]

SEPARABLE = (
    "mobilenetv1_100",
    "mobilenetv2_100",
    "mobilenetv3_large_100",
    "mobilenetv4_conv_small",
    "efficientnet_b0",
    "convnext_tiny",
)

# The map's side, then the input, hidden and output channels. "sep" is depthwise + pointwise, and
# "ir" an inverted residual; all are 3 x 3 at stride 1, with ReLU6.
BLOCKS = {
    "sep112": (112, 32, 32, 64),
    "sep56": (56, 128, 128, 128),
    "sep14": (14, 512, 512, 512),
    "ir56": (56, 24, 144, 24),
    "ir14": (14, 96, 576, 96),
    "ir7": (7, 160, 960, 160),
}

# A 3 x 3 layer of ResNet with its ReLU: the map's side, the channels, and the terms that it is decoupled
# into. With no terms it is the dense layer itself.
LAYERS = {
    (f"terms{terms}_{side}" if terms else f"dense_{side}"): (side, channels, terms)
    for side, channels in ((56, 64), (28, 128), (14, 256), (7, 512))
    for terms in (0, 2, 4)
}
DECOUPLED = tuple(name for name, (_, _, terms) in LAYERS.items() if terms)

SUITES = {
    "separable": SEPARABLE,
    "dense": ("resnet50", "regnety_008", "googlenet"),
    "uneven": ("mobilenetv2_140@192x256:5,50", "efficientnet_b2@260:5,50"),
    "blocks": tuple(f"{name}:1,128" for name in BLOCKS),
    "decoupled": tuple(f"{name}:128" for name in LAYERS),
}


@dataclass(frozen=True)
class Network:
    """A model of timm or torchvision, or a block, at one input size."""

    name: str
    height: int = 224
    width: int = 224

    @property
    def label(self) -> str:
        usual = self.is_block or (self.height, self.width) == (224, 224)
        return self.name if usual else f"{self.name}@{self.height}x{self.width}"

    @property
    def is_block(self) -> bool:
        return self.name in BLOCKS or self.name in LAYERS

    @property
    def shape(self) -> tuple[int, int, int]:
        if self.is_block:
            side, channels, *_ = BLOCKS.get(self.name) or LAYERS[self.name]
            return channels, side, side
        return 3, self.height, self.width


@dataclass(frozen=True)
class Case:
    network: Network
    batch: int
    threads: int  # 0 on a GPU

    def row(self, engine: str, **fields: Any) -> Row:
        label = self.network.label
        return {"model": label, "batch": self.batch, "threads": self.threads, "engine": engine, **fields}


@dataclass(frozen=True)
class Setup:
    """What all measurements of a run share."""

    command: str
    device: str  # "cuda" or "cpu"
    folder: Path
    seconds: float
    tune_shared: bool

    def file(self, network: Network, ending: str) -> Path:
        return self.folder / f"{network.label}.{ending}"

    def inputs(self, case: Case) -> Floats:
        """The network's few pictures, in turn, for a whole batch."""
        pictures: Floats = np.load(self.file(case.network, "inputs.npy"))
        return pictures.take(range(case.batch), axis=0, mode="wrap")

    def error(self, case: Case, outputs: npt.NDArray[Any]) -> float:
        """Of the outputs for `inputs`, against PyTorch in FP32 on the CPU."""
        return relative_error(outputs, np.load(self.file(case.network, "outputs.npy")))


def numbers(text: str) -> list[int]:
    if not re.fullmatch(r"[1-9]\d*(,[1-9]\d*)*", text):
        raise ValueError(f"{text!r} is not a list of positive numbers, such as 1,8")
    return [int(number) for number in text.split(",")]


def parse_networks(words: Sequence[str], batches: list[int]) -> dict[Network, list[int]]:
    """A word is a suite or NAME[@HxW], and may end in :BATCH,BATCH."""
    networks: dict[Network, list[int]] = {}
    for word in words:
        match = re.fullmatch(r"(\w[\w.-]*)(?:@([1-9]\d*)(?:x([1-9]\d*))?)?(?::(.*))?", word)
        if not match:
            raise ValueError(f"{word!r} is not of the form NAME[@HxW][:BATCH,...]")
        name, height, width, own = match.groups()
        for network, usual in _members(name, int(height or 224), int(width or height or 224), batches):
            chosen = usual if own is None else numbers(own)
            networks[network] = sorted({*networks.get(network, []), *chosen})
    return networks


def _members(name: str, height: int, width: int, batches: list[int]) -> list[tuple[Network, list[int]]]:
    if name in SUITES:
        return list(parse_networks(SUITES[name], batches).items())
    return [(Network(name, height, width), batches)]


def relative_error(got: npt.NDArray[Any], want: npt.NDArray[Any]) -> float:
    """|got - want| / |want| over all images, or infinity. `want` repeats if it has fewer."""
    error = norm = 0.0
    for index, image in enumerate(got):
        expected = want[index % len(want)].astype(np.float64).ravel()
        error += float(np.square(image.ravel() - expected).sum())
        norm += float(np.square(expected).sum())
    return math.sqrt(error / norm) if math.isfinite(error) and norm > 0 else math.inf


def sample(measure: Callable[[], float], seconds: float) -> list[float]:
    """Sorted samples from about this long, and at least three, after one that warms up."""
    measure()
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(samples) < 3 or time.perf_counter() < deadline:
        samples.append(measure())
    return sorted(samples)


def wall_us(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return (time.perf_counter() - start) * 1e6


def percentiles(samples: list[float], prefix: str = "") -> Row:
    """By nearest rank, as `tensorfuse bench` takes them."""
    ranks = {f"{prefix}p{p}_us": math.ceil(p / 100 * len(samples)) for p in (50, 99)}
    return {key: round(samples[rank - 1], 2) for key, rank in ranks.items()}


def process_memory(process: int | str, field: str) -> int:
    """Bytes of VmRSS or VmHWM, or 0 if the process has ended."""
    try:
        match = re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{process}/status").read_text())
    except OSError:
        return 0
    return int(match[1]) * 1024 if match else 0
